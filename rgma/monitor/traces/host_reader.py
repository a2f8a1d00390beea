"""The reader inside the host's node. Whose a process is, is the kernel's word alone."""

import asyncio
import logging
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from rgma.job import batch, proc
from rgma.job.tracing import EVENTS
from rgma.model.caller import local_name
from rgma.model.errors import PermanentError, RgmaError
from rgma.model.service import Context
from rgma.monitor.jobs.attribution import attribute, enclosing
from rgma.monitor.jobs.ledger import Ledger
from rgma.monitor.jobs.runs import WRAPPERS
from rgma.monitor.traces.register import HostTrace, Labels, Register
from rgma.trace.collector import Collector
from rgma.trace.reader import Process

_owner_of = lru_cache(1024)(local_name)

logger = logging.getLogger(__name__)


def host_collector(
    address: Path, context: Context, ledger: Ledger, register: Register
) -> Collector[HostTrace] | None:
    loop = asyncio.get_running_loop()

    def trace_of(process: Process) -> HostTrace | None:
        run, part = enclosing(ledger, list(proc.lineage(process.pid))) or (None, None)
        if run and part and part.uid != process.uid:
            run = None
        if run and part and part.kind in WRAPPERS:
            return register.trace(Labels(*run.key[:3]), run)
        # A rank on another host than its wrapper's can only claim an id, and only among its own user's.
        environment = proc.environment(process.pid)
        claimed = batch.claimed_gid(environment, batch.batch_job(environment, process.pid))
        if not (gid := claimed or ((job := attribute(ledger, process.pid)) and job.gid)):
            return None
        labels = Labels(gid, _owner_of(process.uid), context.host)
        return register.trace(labels, run if run and run.key[:3] == labels else None)

    def store(trace: HostTrace, events: pa.RecordBatch, _: int) -> None:
        writing = context.publish_labelled(EVENTS, trace.labels, events, charged_to=trace.labels.owner)
        try:
            asyncio.run_coroutine_threadsafe(writing, loop).result()
        except RgmaError:
            raise
        except Exception:
            logger.exception("Storing a trace failed")
            raise PermanentError("internal", "The node met a fault of its own. Its log has more.") from None

    try:
        return Collector(str(address), trace_of, store)
    except PermanentError as error:
        logger.warning("Jobs on this host are traced only through `rgma run --trace`. %s", error)
        return None
