"""`rgma run`: run a command as a job."""

import argparse
import gc
import os

from rgma.cli.running import complain
from rgma.job import proc
from rgma.job.reporter import Reporter
from rgma.job.shelter import run_sheltered
from rgma.job.wrapper import Job, Outcome
from rgma.model.errors import PermanentError


def run(args: argparse.Namespace) -> int:
    if not (command := args.words[1:] if args.words[:1] == ["--"] else args.words):
        raise PermanentError("invalid_request", "Give a command: rgma run [--gid ID] [--trace] -- COMMAND.")
    gc.set_threshold(50_000)  # Importing makes many objects, and no garbage.
    # Python adds LC_CTYPE to its own environment, which the job should not get.
    job, reporter = Job(command, args.gid, proc.environment(os.getpid()) or None), Reporter()
    tracing = None
    if args.trace:
        from rgma.job.tracing import Tracing

        tracing = Tracing(job, reporter)

    def tell(outcome: Outcome) -> None:
        if outcome.error:
            complain(outcome.error)
        if reporter.failure:
            complain(f"Job {job.gid} is not recorded. {reporter.failure}")
        if tracing and tracing.failure:
            complain(f"The trace of job {job.gid} is not whole. {tracing.failure}")

    run_sheltered(job, tracing or reporter, tell, tracing.begin if tracing else None)
