"""Samples the living runs, and ends those whose processes have gone without a word."""

import asyncio
import signal

from rgma.job import proc
from rgma.job.proc import Usage
from rgma.job.report import HEARTBEAT_SECONDS
from rgma.model.service import Context
from rgma.monitor.jobs.batched import measure_daemon
from rgma.monitor.jobs.ledger import Ledger
from rgma.monitor.jobs.runs import DAEMONS, WRAPPERS, Kind, Part, Run

_SECOND = 1_000_000
_FIRST_SAMPLE, _LONGEST_PERIOD = 1 * _SECOND, 30 * _SECOND
_SILENCE = round(3.5 * HEARTBEAT_SECONDS * _SECOND)
_EPILOG_PATIENCE = 3600 * _SECOND  # After a job's last process here. A later epilog still corrects the row.


class Watcher:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._clock = context.clock
        self._ledger = ledger
        self._began = context.clock.now()

    async def look(self, *, measures_all: bool) -> None:
        """The count of CPU time goes with a keeper, so it is read more often than it is published."""
        now, runs = self._clock.now(), list(self._ledger.living.values())
        due = {run for run in runs if _is_due(run, now)}
        wanted = {
            part: run in due or measures_all or self._is_silent(part, now)
            for run in runs
            for part in run.living
            if part.keeper
        }
        seen = await asyncio.to_thread(
            lambda: {part: _seen(part, measures) for part, measures in wanted.items()}
        )
        for run in filter(lambda run: run.living, runs):
            for part in run.living:
                if self._has_gone(run, part, seen, now):
                    self._end(part, now, has_died=part in seen and seen[part] is None)
                    self._ledger.changed(run, part)
                elif usage := seen.get(part):
                    part.heard = now if usage.processes or part.kind in DAEMONS else part.heard
                    if wanted[part]:
                        part.observe(usage)
            run.peak_memory = max(run.peak_memory, run.usage.memory)
            if run in due or not run.living:
                self._ledger.sample(run)

    def _end(self, part: Part, now: int, *, has_died: bool) -> None:
        """A wrapper that dies under this node's eyes without a word has had SIGKILL, as from qdel."""
        is_witnessed = has_died and part.heard >= self._began
        part.lost = part.kind in WRAPPERS
        part.ended = now if is_witnessed else part.heard
        if is_witnessed and part.lost:
            part.status = -signal.SIGKILL

    def _has_gone(self, run: Run, part: Part, seen: dict[Part, Usage | None], now: int) -> bool:
        if part.kind is Kind.PROLOG:
            part.heard = max(other.heard for other in run.parts.values())
            return now - max(part.heard, self._began) > _EPILOG_PATIENCE
        if part in seen and ((usage := seen[part]) is None or usage.processes or part.kind in DAEMONS):
            return usage is None
        return self._is_silent(part, now)  # It is on another host, or has gone on to other work.

    def _is_silent(self, part: Part, now: int) -> bool:
        return part.kind in WRAPPERS and now - max(part.heard, self._began) > _SILENCE


def _is_due(run: Run, now: int) -> bool:
    """The period doubles, so that a short job has a few samples too."""
    last = run.last_sample[0] if run.last_sample else run.started
    return now - last >= min(max(last - run.started, _FIRST_SAMPLE), _LONGEST_PERIOD)


def _seen(part: Part, measures: bool) -> Usage | None:
    """None if its keeper has gone."""
    if (keeper := proc.living(part.keeper or "")) is None:
        return None
    if not measures:
        return Usage()
    return measure_daemon(keeper.pid) if part.kind in DAEMONS else proc.usage(proc.descendants(keeper.pid))
