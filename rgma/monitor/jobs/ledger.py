"""The runs that this node is following, and their rows."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable

from rgma.model.errors import TemporaryError
from rgma.model.service import Context, Row
from rgma.monitor.jobs.runs import Key, Kind, Part, Run

PartKey = tuple[str, str, str, str]  # The key of job_ids.

_MOST_LIVING_PARTS = 20_000  # Of one owner.
_ENDED_RUNS_KEPT = 1024  # For reports that cross, and for steps that follow.


class Ledger:
    def __init__(self, context: Context) -> None:
        self.living: dict[tuple[Key, str], Run] = {}
        self.by_keeper: dict[str, tuple[Run, Part]] = {}  # Other threads may look things up here.
        self._context = context
        self._latest: dict[Key, Run] = {}
        self._parts: dict[PartKey, tuple[Run, Part]] = {}
        self._ended: OrderedDict[Run, None] = OrderedDict()
        self._counts: dict[str, set[Part]] = {}
        self._unsaved: dict[Run, set[Part]] = {}
        self._samples: list[Row] = []
        self._unplaced: set[Key] = set()
        self._saving = asyncio.Lock()
        self._listed: Row | None = None
        self._has_moved = False  # Its address may be another since a restart.

    def latest(self, key: Key) -> Run | None:
        return self._latest.get(key)

    def find(self, key: PartKey) -> tuple[Run, Part] | None:
        return self._parts.get(key)

    def add(self, key: Key, part: Part, ends: int | None = None) -> Run:
        """Put a part in the run that it belongs to, which may be a new one. `ends` is for a late report."""
        if ends is None and len(self._counts.get(key.owner, ())) >= _MOST_LIVING_PARTS:
            raise TemporaryError("busy", f"{key.owner} has {_MOST_LIVING_PARTS:,} jobs running at this node.")
        run = self._latest.get(key)
        is_open = run and (run.living or run.may_resume) and (ends or run.started) >= run.started
        is_requeued = (
            run and part.kind is Kind.PROLOG and any(p.kind is Kind.PROLOG for p in run.parts.values())
        )
        if run is None or is_requeued or not is_open:
            run = Run(key, part.id)
            if key.host == self._context.host:
                self._unplaced.add(key)
        for folded in run.fold():
            self._parts.pop(_key_of(run, folded), None)
        run.parts[part.id] = part
        self.changed(run, part)
        return run

    def changed(self, run: Run, *parts: Part) -> None:
        self._unsaved.setdefault(run, set()).update(parts)
        self._index(run, parts)

    def sample(self, run: Run) -> None:
        self._samples.append(run.sample(self._context.clock.now()))
        self._unsaved.setdefault(run, set())

    async def save(self) -> None:
        """Returns once every change so far is on disk. After a failure, the next call tries them again."""
        if self._unsaved or self._has_moved or self._saving.locked():
            await asyncio.shield(self._save())

    async def place(self, key: Key) -> None:
        """Raises if this node may not publish for that host, so ask before taking in any of its jobs."""
        await self._list_node()
        await self._context.publish("monitor.job_hosts", [self._place_row(key)])

    async def recover(self) -> None:
        """Take up the runs that were living when the node stopped."""
        if self._context.has_rows("monitor.jobs"):
            await self._load("SELECT gid, owner, host, run FROM monitor.jobs WHERE state = 'running'")
            self._has_moved = True

    async def recall(self, key: PartKey) -> Part | None:
        """Bring a part's run back from the tables, for `find`. Gives the part if it has been folded away."""
        if key in self._parts or not self._context.has_rows("monitor.job_ids"):
            return None
        sql = "FROM monitor.job_ids WHERE gid = ? AND owner = ? AND host = ? AND part = ?"
        for row in await self._context.query(sql, key, here=True):
            await self._load("SELECT ? AS gid, ? AS owner, ? AS host, ? AS run", *key[:3], row["run"])
            if key not in self._parts and row["ended"] and not row["lost"]:
                return Part(row["part"], Kind(row["kind"]), row["started"], row["ended"], ended=row["ended"])
        return None

    async def _load(self, which: str, *parameters: object) -> None:
        jobs, parts = [
            await self._context.query(
                f"SELECT * FROM monitor.{table} SEMI JOIN ({which}) USING (gid, owner, host, run)",
                parameters,
                here=True,
            )
            for table in ("jobs", "job_ids")
        ]
        by_run: dict[tuple[str, ...], list[Row]] = {}
        for part in parts:
            by_run.setdefault(run_of(part), []).append(part)
        for job in jobs:
            run = Run.from_rows(job, by_run.get(run_of(job), []))
            if not any(_key_of(run, part) in self._parts for part in run.parts.values()) and run.parts:
                self._index(run, run.parts.values())
                if job["state"] != run.state:  # The node stopped between the two tables.
                    self.changed(run)

    def _index(self, run: Run, parts: Iterable[Part]) -> None:
        for part in parts:
            self._parts[_key_of(run, part)] = run, part
            counted = self._counts.setdefault(run.key.owner, set())
            if part.ended is None:
                counted.add(part)
                if part.keeper:
                    self.by_keeper[part.keeper] = run, part
            else:
                counted.discard(part)
                if part.keeper and self.by_keeper.get(part.keeper) == (run, part):
                    del self.by_keeper[part.keeper]
        if (latest := self._latest.get(run.key)) is None or (
            run is not latest and run.started >= latest.started
        ):
            self._latest[run.key] = run
        if run.living:
            self.living[run.key, run.id] = run
            self._ended.pop(run, None)
        else:
            self.living.pop((run.key, run.id), None)
            self._ended[run] = None
            if len(self._ended) > _ENDED_RUNS_KEPT:
                self._forget(self._ended.popitem(last=False)[0])

    def _forget(self, run: Run) -> None:
        for part in run.parts.values():
            self._parts.pop(_key_of(run, part), None)
        if self._latest.get(run.key) is run:
            del self._latest[run.key]

    async def _save(self) -> None:
        async with self._saving:
            unsaved, samples, unplaced = self._unsaved, self._samples, self._unplaced
            self._unsaved, self._samples, self._unplaced = {}, [], set()
            try:
                await self._publish(unsaved, samples, unplaced)
            except Exception:
                for run, parts in unsaved.items():
                    self._unsaved.setdefault(run, set()).update(parts)
                self._unplaced |= unplaced
                raise

    async def _publish(self, unsaved: dict[Run, set[Part]], samples: list[Row], unplaced: set[Key]) -> None:
        now = self._context.clock.now()
        jobs = [run.job_row(now) for run in unsaved]
        parts = [run.part_row(part) for run, changed in unsaved.items() for part in changed]
        places = list(map(self._place_row, unplaced))
        if unsaved or self._has_moved:
            await self._list_node()
        # A run is recovered from its parts, so they go first. Whoever learns its place then finds the rest.
        for tables in ({"job_ids": parts, "job_usage": samples}, {"jobs": jobs}, {"job_hosts": places}):
            await asyncio.gather(
                *(self._context.publish(f"monitor.{name}", rows) for name, rows in tables.items())
            )

    def _place_row(self, key: Key) -> Row:
        return key._asdict() | {"node": self._context.host}

    async def _list_node(self) -> None:
        context = self._context
        if (row := {"node": context.host, "site": context.site, "url": context.url}) != self._listed:
            await context.publish("monitor.job_monitors", [row])
            self._listed, self._has_moved = row, False


def _key_of(run: Run, part: Part) -> PartKey:
    return run.key.gid, run.key.owner, run.key.host, part.id


def run_of(row: Row) -> tuple[str, ...]:
    return row["gid"], row["owner"], row["host"], row["run"]
