#!/bin/sh
# Slurm's Prolog: tells the host's node that a job starts here. A failure would drain the host.
@RGMA_BATCH@ note start </dev/null >/dev/null 2>&1
exit 0
