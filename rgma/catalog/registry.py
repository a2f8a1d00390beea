"""Who publishes what. A producer's entry lasts as long as its lease; its rows outlive it."""

from collections import Counter
from dataclasses import dataclass

from rgma.model.caller import Principal
from rgma.model.clock import Clock
from rgma.model.errors import PermanentError, TemporaryError, quoted
from rgma.model.predicate import Predicate, columns_of, for_table
from rgma.model.table import Column, Table

MOST_PRODUCERS = 100_000


@dataclass(slots=True)
class Producer:
    id: str
    principal: Principal
    table: Table
    where: str | None
    predicate: Predicate
    lease: int
    declared: int
    expires: int = 0
    rows: int = 0
    is_held: bool = False  # The node's holding is known to admit its rows.


class Registry:
    def __init__(self, clock: Clock, most_each: int) -> None:
        self._most_each = most_each
        self._declared: Counter[str] = Counter()  # By caller, with those whose leases have lapsed unnoticed.
        self._clock = clock
        self._producers: dict[tuple[str, str], Producer] = {}  # By caller and id.
        self._purge_at = 1024

    def live(self) -> list[Producer]:
        now = self._clock.now()
        self._producers = {
            key: producer for key, producer in self._producers.items() if producer.expires > now
        }
        self._declared = Counter(caller for caller, _ in self._producers)
        return list(self._producers.values())

    def declare(self, producer: Producer) -> Producer:
        key, now = (producer.principal.name, producer.id), self._clock.now()
        if (known := self._producers.get(key)) and known.expires > now:
            if known.table.id != producer.table.id:
                raise PermanentError(
                    "conflict", f"Producer {known.id} already publishes to {known.table.name}."
                )
            producer.declared, producer.rows = known.declared, known.rows
            producer.is_held = known.is_held and known.predicate == producer.predicate
        else:
            self._make_room(producer.principal)
        producer.expires = now + producer.lease
        self._producers[key] = producer
        return producer

    def _make_room(self, principal: Principal) -> None:
        def is_full() -> bool:
            return not principal.is_admin and self._declared[principal.name] >= self._most_each

        if is_full() and self.live() and is_full():
            raise TemporaryError(
                "busy", f"You have the {self._most_each:,} producers that limits.caller_producers allows."
            )
        if len(self._producers) >= self._purge_at:
            count = len(self.live())
            if count >= MOST_PRODUCERS:
                raise TemporaryError(
                    "busy", f"The node already has its limit of {MOST_PRODUCERS:,} producers."
                )
            self._purge_at = min(2 * count + 1024, MOST_PRODUCERS)
        self._declared[principal.name] += 1

    def renew(self, principal: Principal, id: str, table: Table) -> Producer:
        """The producer that a write to `table` names."""
        producer, now = self._producers.get((principal.name, id)), self._clock.now()
        if producer is None or producer.expires <= now:
            raise PermanentError("unknown_producer", f"Producer {quoted(id)} has no lease. Declare it again.")
        if producer.table.id != table.id:
            raise PermanentError(
                "conflict", f"Producer {id} publishes to {producer.table.name}, not to {table.name}."
            )
        producer.expires = now + producer.lease
        return producer

    def close(self, principal: Principal, id: str) -> None:
        self._producers.pop((principal.name, id), None)

    def _of(self, table: Table) -> list[Producer]:
        return [producer for producer in self.live() if producer.table.id == table.id]

    def check_alteration(self, table: Table) -> None:
        for producer in self._of(table):
            if column := _lost_column(producer, table):
                message = f"Producer {producer.id} has declared {producer.where}, so {column.name} must stay."
                raise PermanentError("conflict", message)

    def redefine(self, table: Table) -> None:
        """A producer knows its table by name, so after a rename it must declare again."""
        for producer in self._of(table):
            if producer.table.name.folded != table.name.folded or _lost_column(producer, table):
                self.close(producer.principal, producer.id)
            else:
                producer.table, producer.predicate = table, for_table(producer.predicate, table)

    def drop(self, table: Table) -> None:
        for producer in self._of(table):
            self.close(producer.principal, producer.id)


def _lost_column(producer: Producer, table: Table) -> Column | None:
    """A column of the producer's predicate that `table` has dropped or renamed."""
    for column in columns_of(producer.predicate):
        if (kept := table.by_name.get(column.name.lower())) is None or kept.slot != column.slot:
            return column
    return None
