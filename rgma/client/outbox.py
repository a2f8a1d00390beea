"""A producer's batches in order: the older ones in a spool, if there is one, and the newer in memory."""

import threading
from collections import deque
from collections.abc import Callable

from rgma.client import disk, local
from rgma.client.batch import Batch
from rgma.client.spool import Manifest, Spool
from rgma.model.errors import TemporaryError
from rgma.model.formats import Format

DEFAULT_SPOOL_LIMIT = 1 << 30


class Outbox:
    """Any thread may add and spill. One at a time takes from the front."""

    def __init__(self, manifest: Callable[[], Manifest], spool: Spool | None = None) -> None:
        self._manifest = manifest
        self._spool = spool
        self._memory: deque[Batch] = deque()
        self._lock = threading.Lock()
        self.next_number = 1
        self.bytes_in_memory = 0

    @property
    def is_spooling(self) -> bool:
        return self._spool is not None

    def add(self, format: Format, body: bytes, rows: int, is_checked: bool) -> None:
        with self._lock:
            self._memory.append(Batch(self.next_number, rows, format, body, is_checked))
            self.next_number += rows
            self.bytes_in_memory += len(body)

    def first(self) -> Batch | None:
        with self._lock, disk.keeping_rows(local.spools_dir()):
            if self._spool:
                return self._spool.first()
            return self._memory[0] if self._memory else None

    def replace_first(self, batches: list[Batch]) -> None:
        with self._lock, disk.keeping_rows(local.spools_dir()):
            if self._spool:
                self._spool.replace_first(batches)
            else:
                self.bytes_in_memory += sum(len(b.body) for b in batches) - len(self._memory.popleft().body)
                self._memory.extendleft(reversed(batches))
            if not self._spool:
                self._release_spool()

    def record_destination(self) -> None:
        """Call before sending: a spool begun before any node was found must name the one that it tries."""
        with self._lock, disk.keeping_rows(local.spools_dir()):
            if self._spool is not None:
                self._spool.update(self._manifest())

    def spill(self, limit: int) -> None:
        """Move what is in memory to the spool, which may grow to `limit` bytes."""
        with self._lock, disk.keeping_rows(local.spools_dir()):
            while self._memory:
                batch = self._memory[0]
                if (self._spool.size if self._spool else 0) + len(batch.body) > limit:
                    raise TemporaryError(
                        "disk_full",
                        f"The spool for {self._manifest().table} is at its limit of {limit:,} bytes. "
                        "Bring the node back, or raise spool_limit.",
                    )
                if self._spool is None:
                    self._spool = Spool.create(self._manifest())
                self._spool.append(batch)
                self.bytes_in_memory -= len(self._memory.popleft().body)

    def close(self) -> None:
        with self._lock:
            self._release_spool()
            self._memory.clear()  # These cannot go before the spooled ones, which are now another's to send.
            self.bytes_in_memory = 0

    def _release_spool(self) -> None:
        if self._spool is not None:
            self._spool.close()
            self._spool = None
