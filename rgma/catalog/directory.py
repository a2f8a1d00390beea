"""The nodes, and which tables each holds rows of."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any

import msgspec
import xxhash

from rgma.model.overlap import either, may_overlap, pinned_values, restricted_to
from rgma.model.predicate import NEVER, Predicate, columns_of, from_json, matches
from rgma.model.spans import Spans
from rgma.model.table import Table

_MOST_COMPARED_IN_PAIRS = 24


@lru_cache(65_536)
def log_id(node: str, stored: str) -> str:
    """A node's log of a table or archive. A new data folder is a new node, and so has new logs."""
    return xxhash.xxh3_64_hexdigest(f"{node}/{stored}".encode())[1:]


class Cover(msgspec.Struct, frozen=True, array_like=True):
    """How much of one source log an archive or roll-up has taken."""

    spans: Spans = ()
    source_end: int = 0  # Where that log ended,
    heard: int = 0  # at this time.


class LogReport(msgspec.Struct, frozen=True, array_like=True):
    start: int = 0  # Rows below this position have expired.
    end: int = 0
    covers: dict[str, Cover] = {}  # By source log.


class Report(msgspec.Struct, frozen=True):
    """What a node had at some time, by the id of each table and archive."""

    time: int
    logs: dict[str, LogReport]

    def of(self, stored: str) -> LogReport:
        return self.logs.get(stored) or LogReport()


class State(StrEnum):
    UP = "up"
    AWAY = "away"  # Its lease has lapsed.
    LOST = "lost"  # A node with another data folder has taken its name.
    FORGOTTEN = "forgotten"  # Its rows count only where archives have them.


class Node(msgspec.Struct, frozen=True):
    id: str
    name: str
    site: str | None = None
    url: str | None = None  # None if it cannot be dialled.
    parent: str | None = None  # None if it keeps the catalog.
    outbound_only: bool = False
    state: State = State.UP
    last_seen: int | None = None  # These two are set once it is not up.
    report: Report | None = None
    is_barred: bool = False  # Rows of it were erased while it was forgotten.
    is_worker: bool = False  # It is trusted with nothing but its own rows.
    key: str | None = None  # The digest of its credential.
    former_parents: tuple[str, ...] = ()  # Their archives may have rows of it.
    vouching: str | None = None  # A digest of whom it lets workers speak for, if it has a site.

    @property
    def is_member(self) -> bool:
        return self.state in (State.UP, State.AWAY)

    def stands_in_for(self, other: "Node") -> bool:
        """Whether a worker would gain nothing by joining this one instead."""
        return self.vouching is not None and (self.site, self.vouching) == (other.site, other.vouching)


class Claim(msgspec.Struct, frozen=True):
    """Asks every node to keep some rows of a table, even if their own store no longer does."""

    store: str
    condition: list[Any]  # A predicate by slot.
    since: int  # Only the rows that arrive from then on,
    history: int  # and for this many seconds.
    is_history: bool
    is_latest: bool
    is_served: bool = True  # Else the rows are kept, but not shown.


class Holding(msgspec.Struct, frozen=True):
    """The predicates, by slot, that a node's rows of a table satisfy. None if it has no such rows."""

    stored: list[Any] | None = None
    on_demand: list[Any] | None = None
    claims: tuple[Claim, ...] = ()


class Holders:
    """One table's holdings, indexed by the values that they pin, so a search reads only the matches."""

    def __init__(self, table: Table, holdings: Mapping[str, Holding], known: "Holders | None") -> None:
        self.table = table
        self.holdings = holdings = {
            node: held
            for node, held in holdings.items()
            if held.stored is not None or held.on_demand is not None
        }
        unchanged = known.holdings if known and known.table is table else {}
        self.predicates: dict[str, Predicate] = {
            node: known.predicates[node] if known and unchanged.get(node) is holding else self._read(holding)
            for node, holding in holdings.items()
        }
        self._indexes: dict[str, tuple[dict[Any, list[str]], list[str]]] = {}

    def _read(self, holding: Holding) -> Predicate:
        stored, made = (
            NEVER if tree is None else from_json(tree, self.table, by_slot=True)
            for tree in (holding.stored, holding.on_demand)
        )
        return stored if made is NEVER else either(stored, made)

    def matching(self, wanted: Predicate) -> list[str]:
        """The nodes that may have rows which match."""
        nodes = list(self.predicates)
        for slot, values in pinned_values(wanted).items():
            by_value, loose = self._index(slot)
            found = dict.fromkeys([*loose, *(node for value in values for node in by_value.get(value, ()))])
            nodes = list(found) if len(found) < len(nodes) else nodes
        if not any(column.slot in self._promised_slots for column in columns_of(wanted)):
            return nodes
        wanted = restricted_to(wanted, self._promised_slots)
        return [node for node in nodes if may_overlap(self.predicates[node], wanted)]

    @cached_property
    def _promised_slots(self) -> set[str]:
        return {column.slot for predicate in self.predicates.values() for column in columns_of(predicate)}

    def with_key(self, key: Sequence[object]) -> list[str]:
        """As `matching`, for one whole key."""
        by_value, loose = self._index(self.table.key[0])
        row, keys = dict(zip(self.table.key, key, strict=True)), self._key_predicates
        return [node for node in (*loose, *by_value.get(key[0], ())) if matches(keys[node], row)]

    @cached_property
    def _key_predicates(self) -> dict[str, Predicate]:
        return {node: restricted_to(predicate, self.table.key) for node, predicate in self.predicates.items()}

    def _index(self, slot: str) -> tuple[dict[Any, list[str]], list[str]]:
        """The nodes that allow each value of a column, and those that do not list its values."""
        if slot not in self._indexes:
            by_value, loose = self._indexes[slot] = {}, []
            for node, predicate in self.predicates.items():
                if (values := pinned_values(predicate).get(slot)) is None:
                    loose.append(node)
                for value in values or ():
                    by_value.setdefault(value, []).append(node)
        return self._indexes[slot]

    def keep_keys_apart(self, nodes: list[str]) -> bool:
        """Whether the predicates prove that no key is on two of these nodes."""
        if len(nodes) <= 1 or self._is_partitioned:
            return True
        keys = (self._key_predicates[node] for node in nodes)
        return len(nodes) <= _MOST_COMPARED_IN_PAIRS and not any(
            may_overlap(a, b) for a, b in combinations(keys, 2)
        )

    @cached_property
    def _is_partitioned(self) -> bool:
        return any(
            not loose and all(len(nodes) == 1 for nodes in by_value.values())
            for by_value, loose in map(self._index, self.table.key)
        )


class Directory:
    """Only the event loop changes or reads it."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.keeper: Node | None = None  # Of several, any.
        self.first_in_etcd: str | None = None  # The first node's name, if the catalog is in etcd.
        self._keepers: dict[str, Node] = {}
        self.holdings: dict[str, dict[str, Holding]] = {}  # By table, then node.
        self._holders: dict[str, Holders] = {}
        self._changed: set[str] = set()
        self._ids_by_name: dict[object, set[str]] = {}

    def set_node(self, node: Node) -> None:
        self.nodes[node.id] = node
        self._ids_by_name.setdefault(node.name, set()).add(node.id)
        if node.parent is None and node.state is State.UP:
            self.keeper = node
        if node.parent is None and node.is_member:
            self._keepers[node.id] = node
        else:
            self._keepers.pop(node.id, None)

    @property
    def is_shared(self) -> bool:
        """Whether the catalog is in etcd, and so may have several keepers."""
        return self.first_in_etcd is not None

    def keepers(self) -> list[Node]:
        return list(self._keepers.values())

    def sites_enrolling_at(self, site: str) -> set[str]:
        """The names of the nodes whose tokens for workers the one with this name takes."""
        me, first = self.named(site), self.first_in_etcd or (self.keeper and self.keeper.name)
        twins = (node.name for node in self.members() if me and me.stands_in_for(node))
        return {site, first or site, *twins}

    def set_holding(self, table: str, node: str, holding: Holding | None) -> None:
        if holding:
            self.holdings.setdefault(table, {})[node] = holding
        else:
            self.holdings.get(table, {}).pop(node, None)
        self._changed.add(table)

    def holders(self, table: Table) -> Holders:
        known = self._holders.get(table.id)
        if known is None or known.table is not table or table.id in self._changed:
            known = self._holders[table.id] = Holders(table, self.holdings.get(table.id, {}), known)
            self._changed.discard(table.id)
        return known

    def sources(self, table: str) -> list[Node]:
        """The nodes that rows of the table have been published to."""
        holdings = self.holdings.get(table, {})
        return [self.nodes[node] for node, holding in holdings.items() if holding.stored is not None]

    def members(self) -> Iterator[Node]:
        return (node for node in self.nodes.values() if node.is_member)

    def may_link(self, worker: Node, site: str) -> bool:
        """A worker stays with the trusted node of this name, or one like it. So it cannot choose a laxer."""
        own = self.nodes.get(worker.parent or "")
        if own is None or own.state is State.FORGOTTEN or own.name.lower() == site.lower():
            return True
        other = self.named(site)
        return other is not None and other.stands_in_for(own)

    def named(self, name: object) -> Node | None:
        """The member with this name."""
        nodes = (self.nodes[id] for id in tuple(self._ids_by_name.get(name, ())))
        return next((n for n in nodes if n.name == name and n.state in (State.UP, State.AWAY)), None)

    def site_of(self, node: Node) -> str | None:
        """A worker that names none is at that of the node it joined."""
        parent = self.nodes.get(node.parent or "") if node.is_worker else None
        return node.site or (parent.site if parent else None)

    def lineage(self, id: str | None) -> list[Node]:
        """A node, its parent, and so on up."""
        line: list[Node] = []
        while id and (node := self.nodes.get(id)) and node not in line:
            line.append(node)
            id = node.parent
        return line
