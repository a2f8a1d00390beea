"""A primary producer, for the blocking API."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import suppress
from itertools import islice
from typing import Any, Self, TypeVar

from rgma.client import forks, protocol
from rgma.client.courier import Courier
from rgma.client.locator import Locator
from rgma.client.outbox import DEFAULT_SPOOL_LIMIT
from rgma.client.rows import Checker, unchecked_line
from rgma.client.sender import Sender
from rgma.model.caller import check_producer_id
from rgma.model.errors import PermanentError, RgmaError, TemporaryError
from rgma.model.formats import Format

T = TypeVar("T")

_ROWS_AT_ONCE = 1000
_SECOND_OPINION_SILENCE = 2.0


class Producer:
    """Publishes rows to one table, in order and each once. Threads may share it.

    In a forked child it is a new producer, and the rows inserted before the fork stay the parent's.
    """

    def __init__(
        self, locator: Locator, table: str, where: str | None, name: str | None, spool_limit: int | None
    ) -> None:
        if name is not None:
            check_producer_id(name)
        self._name = name
        self._locator = locator
        self._table = table
        self._where = where
        self._spool_limit = DEFAULT_SPOOL_LIMIT if spool_limit is None else spool_limit
        self._sender = self._new_sender()
        with suppress(TemporaryError):
            self._sender.courier.declare()
        self._sender.make_room()
        forks.watch(self)

    @property
    def id(self) -> str:
        """Its name, or else a random one. A directed query names it as NODE/ID."""
        return self._sender.courier.id

    def insert(self, row: Mapping[str, Any]) -> None:
        """Stamp a row with the time now, unless it has its own, and queue it. A bad row raises here."""
        if not self.try_insert(row):
            self._append(self._checked(lambda checker: _line(checker, row)))

    def try_insert(self, row: Mapping[str, Any]) -> bool:
        """Insert a row if that needs no waiting, as is usual. If not, leave it to `insert`."""
        sender = self._sender
        buffer, checker = sender.buffer, sender.courier.checker
        if len(buffer) >= sender.room:
            return False
        try:
            buffer += checker.line(row) if checker else unchecked_line(row)
        except PermanentError:
            return False
        return True

    def insert_many(self, rows: Any) -> None:
        """Insert dicts, or the rows of an Arrow, pandas or polars frame.

        A list or frame with a bad row queues none. An iterator's rows are inserted as it yields them.
        """
        if hasattr(rows, "__arrow_c_stream__"):
            self._insert_frame(rows)
        elif isinstance(rows, Sequence | ValuesView):
            self._insert_rows(rows)
        else:
            for done, row in enumerate(rows):
                try:
                    if not self.try_insert(row):
                        self._insert_rows([row])
                except RgmaError as error:
                    raise error.shifted(done) from None

    def flush(self) -> bool:
        """Wait until every row so far is on a disk: the node's (True) or, if it is away, the spool's (False).

        Raises if the node has refused rows since the last flush, naming the file that keeps them.
        """
        return self._sender.flush()

    def close(self) -> None:
        """Flush, and end the producer. Its rows stay."""
        self._sender.close()

    def after_fork(self) -> None:
        parents, self._sender = self._sender, self._new_sender()
        parents.disown()
        if parents.is_closed:
            self._sender.close()
        else:
            self._sender.courier.checker = parents.courier.checker

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_sender(self) -> Sender:
        courier = Courier(self._locator, protocol.new_id(), self._table, self._where, self._name, None)
        return Sender(courier, self._spool_limit)

    def _insert_rows(self, rows: Iterable[Any]) -> None:
        for lines in _in_parts(self._checked(lambda checker: _lines(checker, rows))):
            self._append(b"".join(lines))

    def _insert_frame(self, frame: Any) -> None:
        from rgma.client import frames

        done = 0
        for table in frames.tables_in(frame):
            try:
                self._insert_table(table)
            except RgmaError as error:
                raise error.shifted(done) from None
            done += len(table)

    def _insert_table(self, table: Any) -> None:
        from rgma.client import frames

        checked, is_checked = self._checked(lambda checker: (frames.prepared(table, checker), bool(checker)))
        for body, count in frames.bodies(checked):
            self._sender.add(Format.ARROW, body, count, is_checked)

    def _append(self, lines: bytes) -> None:
        sender = self._sender
        if len(sender.buffer) >= sender.room:
            sender.make_room()
        sender.buffer.extend(lines)

    def _checked(self, check: Callable[[Checker | None], T]) -> T:
        """Before refusing anything, ask the node whether the table has been altered."""
        courier = self._sender.courier
        checker = courier.checker
        try:
            return check(checker)
        except PermanentError:
            with suppress(RgmaError):
                courier.declare(_SECOND_OPINION_SILENCE)
            if courier.checker is checker:
                raise
        return check(courier.checker)


def _line(checker: Checker | None, row: Mapping[str, Any]) -> bytes:
    return checker.line(row) if checker else unchecked_line(row)


def _lines(checker: Checker | None, rows: Iterable[Any]) -> list[bytes]:
    lines: list[bytes] = []
    try:
        for row in rows:
            lines.append(_line(checker, row))
    except PermanentError as error:
        raise PermanentError(error.code, error.message, len(lines)) from None
    return lines


def _in_parts(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    while part := list(islice(iterator, _ROWS_AT_ONCE)):
        yield part
