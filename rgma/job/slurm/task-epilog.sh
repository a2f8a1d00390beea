#!/bin/sh
# Slurm's TaskEpilog: has the host's node read the step's CPU time, while the kernel still has it.
@RGMA_BATCH@ note look </dev/null >/dev/null 2>&1
exit 0
