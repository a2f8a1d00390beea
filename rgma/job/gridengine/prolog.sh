#!/bin/sh
# A queue's prolog: tells the host's node of a job. A failure would put the queue in error.
@RGMA_BATCH@ note look </dev/null >/dev/null 2>&1
exit 0
