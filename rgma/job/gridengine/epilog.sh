#!/bin/sh
# A queue's epilog: has the host's node read the job's CPU time and exit status.
@RGMA_BATCH@ note exit </dev/null >/dev/null 2>&1
exit 0
