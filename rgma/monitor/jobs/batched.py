"""Follows Slurm's and Grid Engine's jobs by their daemons, and by what their hooks say."""

import asyncio
import os

from rgma.job import daemons, proc
from rgma.job.batch import BatchJob
from rgma.job.daemons import Daemon
from rgma.job.report import Note
from rgma.model.errors import PermanentError
from rgma.model.service import Caller, Context
from rgma.monitor.jobs.accounts import account_of
from rgma.monitor.jobs.ledger import Ledger
from rgma.monitor.jobs.runs import Key, Kind, Part, Run


class Batched:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context = context
        self._ledger = ledger
        self._new: set[int] = set()
        self._settled: set[int] = set()  # Seen twice under other names, so they are no daemons.

    async def discover(self) -> None:
        for daemon, job, uid in await asyncio.to_thread(self._unknown_jobs):
            await self.follow(daemon, job, uid)

    async def follow(self, daemon: Daemon, job: BatchJob, uid: int | None) -> tuple[Run, Part] | None:
        if uid is None:
            return None
        account, process = await account_of(uid), daemon.process
        if (found := self._ledger.by_keeper.get(process.identity)) is None:
            kind, started = Kind.SCRIPT if daemon.runs_script else Kind.STEP, round(process.started * 1e6)
            part = Part(process.identity, kind, started, started, process.identity, uid, process.pid, started)
            found = self._ledger.add(Key(job.gid, account.owner, self._context.host, True), part), part
            found[0].user_name = account.user_name
        found[0].grant(job)
        return found

    async def note(self, caller: Caller, note: Note) -> dict[str, object]:
        if caller.process is None:
            raise PermanentError("forbidden", "A hook must call its host's node, on the UNIX socket.")
        if note.event == "look":
            await self._look(caller.process.pid, caller.process.uid, note)
        elif caller.process.uid != 0 or note.uid is None:
            raise PermanentError("forbidden", "Only root says when a user's batch job starts and ends.")
        else:
            await self._start_or_end(note, note.uid)
        await self._ledger.save()
        return {}

    async def _look(self, pid: int, uid: int, note: Note) -> None:
        daemon = daemons.enclosing(list(proc.lineage(pid)))
        if daemon is None or not daemon.vouches_for(note.batch):
            raise PermanentError("forbidden", f"The caller is not part of the job {note.batch.gid}.")
        if found := await self.follow(daemon, note.batch, uid):
            run, part = found
            part.observe(await asyncio.to_thread(measure_daemon, daemon.process.pid))
            part.heard = self._context.clock.now()
            part.status = part.status if note.status is None else note.status
            run.peak_memory = max(run.peak_memory, run.usage.memory)
            self._ledger.changed(run, part)

    async def _start_or_end(self, note: Note, uid: int) -> None:
        account, now = await account_of(uid), self._context.clock.now()
        key = Key(note.batch.gid, account.owner, self._context.host, True)
        run = self._ledger.latest(key) if note.event == "end" else None
        prologs = [part for part in run.parts.values() if part.kind is Kind.PROLOG] if run else []
        part = prologs[0] if prologs else Part(os.urandom(8).hex(), Kind.PROLOG, now, now, uid=uid)
        run = run or self._ledger.add(key, part)
        run.parts[part.id], run.user_name = part, account.user_name
        run.grant(note.batch)
        if note.event == "end":
            part.ended, part.status, part.lost = now, note.status, False
        self._ledger.changed(run, part)
        if not run.living:
            self._ledger.sample(run)

    def _unknown_jobs(self) -> list[tuple[Daemon, BatchJob, int | None]]:
        present = set(proc.pids())
        found, others = [], set()
        for process in filter(None, map(proc.process, present - self._settled)):
            if not daemons.may_be_daemon(process):
                others.add(process.pid)
            elif (
                process.identity not in self._ledger.by_keeper
                and (daemon := daemons.daemon(process))
                and (task := daemons.first_task(daemon))
            ):
                found.append((daemon, daemons.job_of(daemon, task), proc.real_uid(task)))
        self._settled = (self._settled & present) | (others & self._new)
        self._new = others
        return found


def measure_daemon(pid: int) -> proc.Usage:
    daemon = proc.process(pid)
    below = proc.usage(proc.descendants(pid))
    return below._replace(cpu_seconds=below.cpu_seconds + (daemon.reaped_cpu if daemon else 0))
