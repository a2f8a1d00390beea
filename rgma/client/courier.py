"""Carries an outbox's batches to the node, one at a time, each exactly once.

A batch leaves the outbox only when the node has acknowledged or refused it. Until then its number and
bytes stay the same, so the node knows a repeat. A refusal stores nothing and uses no number, so only then
(or before its first trip) may a batch be rewritten.
"""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from rgma.client import protocol
from rgma.client.batch import Batch
from rgma.client.locator import Locator
from rgma.client.outbox import Outbox
from rgma.client.refusals import Refusals
from rgma.client.rows import Checker, plain_line
from rgma.client.spool import Manifest, Spool
from rgma.client.transport import Transport
from rgma.model.errors import PermanentError, RgmaError
from rgma.model.formats import Format

_SILENCE = 10.0  # A node that says nothing for this long is away.
_PATIENCE = 3.0  # For a node that is there, but busy or losing replies.
_ROW_FAULTS = frozenset({"invalid_value", "invalid_data", "invalid_statement", "too_large"})
_TABLE_FAULTS = frozenset({"unknown_table", "sequence_conflict", "unsupported", "syntax_error"})


class Courier:
    """Its methods raise RgmaError when the rows must wait. One thread at a time may `deliver`."""

    def __init__(
        self,
        locator: Locator,
        writer: str,
        table: str,
        where: str | None,
        name: str | None,
        spool: Spool | None,
    ) -> None:
        self._transport = Transport(locator, _PATIENCE, awaits_restart=False)
        self._writer = writer  # Never the name: each bearer of that numbers its batches from 1.
        self.id = name or writer
        self._table = table
        self._where = where
        self._renew_at = 0.0
        self._setback: protocol.Setback | None = None
        self.outbox = Outbox(lambda: Manifest(writer, table, where, locator.destination, name), spool)
        self.refusals = Refusals(table, writer)
        self.checker: Checker | None = None
        self.rows_delivered = 0

    def declare(self, silence: float = _SILENCE) -> Checker:
        """Declare the producer or renew its lease, and learn the table as it is now."""
        description = self._send(protocol.declare(self.id, self._table, self._where), silence)
        if self.checker is None or self.checker.description != description:
            self.checker = Checker(description, self._where)
        self._renew_at = time.monotonic() + description["lease"] / 3
        return self.checker

    def keep_lease(self) -> None:
        if time.monotonic() >= self._renew_at:
            self.declare()

    def deliver(self, before: float = float("inf")) -> bool:
        """Settle the first batch, if there is one with a number below `before`."""
        batch = self.outbox.first()
        if batch is None or batch.number >= before:
            return False
        try:
            remains = self._attempt(batch) if batch.is_checked else self._sifted(batch, None)
        except PermanentError as error:
            # Rows for a table that they have never met wait for it: it may be about to be created.
            if not batch.is_checked or error.code not in _TABLE_FAULTS | _ROW_FAULTS:
                raise
            self.refusals.keep([plain_line(row) for row in _rows(batch)], error)
            remains = []
        if remains != [batch]:
            self.outbox.replace_first(remains)
        return True

    def close(self, withdraw: bool) -> None:
        self.outbox.close()
        if withdraw and self.checker:
            with suppress(RgmaError):  # Its lease will lapse.
                self._send(protocol.withdraw(self.id))
        self._transport.close()

    def _attempt(self, batch: Batch) -> list[Batch]:
        """Send a batch, and return what of it is still to go."""
        if self.checker is None:
            self.declare()
        self.outbox.record_destination()
        request = protocol.bulk(self._table, batch.body, batch.format, producer=self.id)
        try:
            self.rows_delivered += self._send(request.numbered(self._writer, batch.number))["inserted"]
        except PermanentError as error:
            if error.code == "unknown_producer" or self._met_namesake(error):
                self.declare()
                return [batch]
            if error.row is None and error.code not in _ROW_FAULTS:
                raise
            return self._sifted(batch, error)
        return []

    def _met_namesake(self, refusal: RgmaError) -> bool:
        """Whether the node held the rows to another predicate, such as that of an earlier run's spool."""
        _, found, declared = refusal.message.partition(", but this producer declared ")
        return bool(found) and self.id != self._writer and f"{self._where}. " not in declared

    def _sifted(self, batch: Batch, refusal: RgmaError | None) -> list[Batch]:
        """Set aside the rows that do not fit the table as it is now, or that the node blamed.

        If only the node can see the fault, the rest is halved. That finds a row which the node did
        not name, and keeps a batch with many bad rows from travelling whole for each.
        """
        checker = self.declare()
        if refusal is None and batch.format is Format.ARROW:
            from rgma.client import frames

            with suppress(PermanentError):
                return [
                    msgspec.structs.replace(
                        batch, body=frames.checked_body(batch.body, checker), is_checked=True
                    )
                ]
        rows = _rows(batch)
        good, bad, reason = [], [], None
        for index, row in enumerate(rows):
            try:
                line = checker.careful_line(row)
                if refusal and (index == refusal.row or len(rows) == 1):
                    raise refusal
                good.append(line)
            except RgmaError as error:
                bad.append(plain_line(checker.stamped(row)))
                reason = reason or error
        if reason:
            self.refusals.keep(bad, reason)
        return batch.with_lines(good, halved=refusal is not None)

    def _send(self, request: protocol.Request, silence: float = _SILENCE) -> Any:
        # Retry-After outlasts the request that met it: it also holds back a flush, and the next batch.
        wait = protocol.wait_asked(self._setback)
        if self._setback and wait > _PATIENCE:
            raise self._setback.with_traceback(None)
        if wait:
            time.sleep(wait)
        try:
            return msgspec.json.decode(self._transport.send(replace(request, silence=silence)).body)
        except protocol.Setback as error:
            self._setback = error
            raise


def _rows(batch: Batch) -> list[dict[str, Any]]:
    if batch.format is Format.ARROW:
        from rgma.client import frames

        return frames.rows_in(batch.body)
    return msgspec.json.Decoder(dict[str, Any]).decode_lines(batch.body)
