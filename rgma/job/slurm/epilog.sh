#!/bin/sh
# Slurm's Epilog: tells the host's node how a job ended. A failure would drain the host.
export PATH="${PATH:-/usr/bin:/bin}:/usr/local/bin"
@RGMA_BATCH@ note end </dev/null >/dev/null 2>&1
exit 0
