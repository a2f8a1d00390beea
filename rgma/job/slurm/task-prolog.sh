#!/bin/sh
# Slurm's TaskProlog: tells the host's node what the job was granted. One task a host is enough.
[ "${SLURM_LOCALID:-0}" = 0 ] || exit 0
@RGMA_BATCH@ note look </dev/null >/dev/null 2>&1
exit 0
