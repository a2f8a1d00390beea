"""Seeded rows, in the standard shape and in shapes that nobody tunes to.

Every host reports once a round, in a new random order each round, and a row arrives about every
6 ms: 10,000 hosts report each minute. A host stays at one of 50 sites. The readings are drawn
independently of each other and of the host: cpu is 0-100, jobs 0-8, and load1 is
gamma-distributed, with two decimals. Timestamps have microseconds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SEED = 8484
SITES = 50
MAX_CPU = 100
MAX_JOBS = 8
_START = np.datetime64("2025-01-01", "us")
_MICROS_PER_ROW = 6_000
_MICROS_PER_HOUR = 3_600_000_000

Columns = dict[str, pa.Array]
Variation = Callable[[Columns, np.random.Generator], Columns]


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    keys: int = 10_000
    request_rows: int = 500_000
    domain: str = ""
    vary: Variation | None = None  # Gives columns to add or replace.

    def scaled(self, factor: float) -> "Workload":
        rows = max(1_000, round(self.rows * factor))
        return replace(self, rows=rows, keys=min(self.keys, rows))

    @property
    def host_numbers(self) -> range:
        """They do not start at 0, so that names are of one width without padding, which pgbench lacks."""
        return range(self.keys, 2 * self.keys)

    def host(self, number: int | str) -> str:
        return f"node{number}{self.domain}"

    def some_hosts(self, count: int) -> list[str]:
        """Up to `count` different hosts, in random order."""
        return [self.host(self.host_numbers[i]) for i in _round_order(self.keys, 0)[:count]]

    @cached_property
    def schema(self) -> pa.Schema:
        sample = self.batch(0, 1_000)
        return pa.schema(f.with_nullable(sample[f.name].null_count > 0) for f in sample.schema)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Every row, a request at a time, made as it is asked for."""
        for start in range(0, self.rows, self.request_rows):
            yield self.batch(start, min(self.request_rows, self.rows - start))

    def batch(self, start: int, size: int) -> pa.RecordBatch:
        rng = np.random.default_rng([SEED, start])
        numbers = self.host_numbers.start + self._reporters(start, size)
        micros = np.arange(start, start + size) * _MICROS_PER_ROW + rng.integers(_MICROS_PER_ROW, size=size)
        columns = {
            "site": _names("site", numbers % SITES),
            "host": _names("node", numbers, self.domain),
            "cpu": pa.array(rng.integers(MAX_CPU + 1, size=size, dtype=np.int32)),
            "jobs": pa.array(rng.integers(MAX_JOBS + 1, size=size, dtype=np.int32)),
            "load1": pa.array(rng.gamma(2, 1, size).round(2)),
            "ts": pa.array(_START + micros),
        }
        return pa.record_batch(columns | self.vary(columns, rng) if self.vary else columns)

    def _reporters(self, start: int, size: int) -> np.ndarray:
        rounds = range(start // self.keys, (start + size - 1) // self.keys + 1)
        return np.concatenate([_round_order(self.keys, n) for n in rounds])[start % self.keys :][:size]


@lru_cache(maxsize=1)
def _round_order(keys: int, round_number: int) -> np.ndarray:
    return np.random.default_rng([SEED, keys, round_number]).permutation(keys)


def _names(prefix: str, numbers: np.ndarray, suffix: str = "") -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), suffix, "")


def _sixty_columns(columns: Columns, rng: np.random.Generator) -> Columns:
    size = len(columns["host"])
    kinds: list[Callable[[], pa.Array]] = [
        lambda: pa.array(rng.integers(1_000, size=size, dtype=np.int32)),
        lambda: pa.array(rng.integers(2**40, size=size)),
        lambda: pa.array(rng.normal(50, 15, size).round(1)),
        lambda: _names("state", rng.integers(8, size=size)),
    ]
    return {f"metric{n}": kinds[n % len(kinds)]() for n in range(len(columns), 60)}


@cache
def _phrases() -> pa.Array:
    rng = np.random.default_rng(SEED)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(["".join(rng.choice(letters, length)) for length in rng.integers(3, 11, size=2_000)])
    return pa.array([" ".join(rng.choice(words, length)) for length in rng.integers(5, 23, size=10_000)])


def _message(columns: Columns, rng: np.random.Generator) -> Columns:
    """About 400 characters of words; nearly every message is unique."""
    picks = rng.integers(len(_phrases()), size=(4, len(columns["host"])))
    return {"message": pc.binary_join_element_wise(*(_phrases().take(pick) for pick in picks), ", ")}


def _a_third_null(columns: Columns, rng: np.random.Generator) -> Columns:
    return {
        name: pc.if_else(rng.random(len(values)) < 1 / 3, None, values)
        for name, values in columns.items()
        if name not in ("host", "ts")
    }


def _a_fifth_late(columns: Columns, rng: np.random.Generator) -> Columns:
    """Late by up to an hour, so they must not displace their host's latest row."""
    stamps = columns["ts"].to_numpy()
    delays = rng.integers(_MICROS_PER_HOUR, size=len(stamps)) * (rng.random(len(stamps)) < 1 / 5)
    return {"ts": pa.array(stamps - delays)}


STANDARD = Workload("standard", rows=10_000_000)
_LONG_DOMAIN = ".rack-with-a-long-name.batch.tier2.physics.university.example.org"
SHAPES = {
    shape.name: shape
    for shape in [
        STANDARD,
        Workload("wide", rows=250_000, request_rows=50_000, vary=_sixty_columns),
        Workload("long-strings", rows=250_000, request_rows=50_000, domain=_LONG_DOMAIN, vary=_message),
        Workload("nulls", rows=1_000_000, vary=_a_third_null),
        Workload("million-keys", rows=1_500_000, keys=1_000_000),
        Workload("late", rows=1_000_000, vary=_a_fifth_late),
    ]
}
