"""Keeps every node's copy of the catalog current, and takes changes to its keeper.

A parent pushes each change to its children. A query does not rely on that, and asks the keeper.
"""

import asyncio
import time
from contextlib import suppress

import msgspec

from rgma.catalog.catalog import Catalog, Changes
from rgma.catalog.directory import State
from rgma.catalog.keyvalue import EMPTY, Delta, Revision
from rgma.model.errors import PermanentError, RgmaError, TemporaryError
from rgma.peer.link import PATIENCE, Link, absent
from rgma.peer.network import Caller, Network, Operation

BRIEF_PATIENCE = 2.0


class Copy(msgspec.Struct, frozen=True, array_like=True):
    revision: Revision
    is_blank: bool


class _Commit(msgspec.Struct, frozen=True):
    changes: Changes
    known: Revision
    schema: Revision | None  # That the changes were worked out from.


_PULL = Operation[Revision, None, tuple[Delta | None, Copy]](
    "catalog.pull", Revision, None, tuple[Delta | None, Copy]
)
_PUSH = Operation[Delta, None, Revision]("catalog.push", Delta, None, Revision)
_COMMIT = Operation[_Commit, None, Delta]("catalog.commit", _Commit, None, Delta)


def stale(what: str) -> TemporaryError:
    """The caller should bring its plans up to date, and try again."""
    return TemporaryError("stale", f"{what} changed meanwhile. Try again.")


class Replication:
    def __init__(self, catalog: Catalog, network: Network, *, is_keeper: bool) -> None:
        self.catalog = catalog
        self.is_keeper = is_keeper
        self._network = network
        self._children: dict[Link, Revision] = {}
        self._pushing: dict[Link, asyncio.Task[None]] = {}
        self._children_due = time.monotonic() + BRIEF_PATIENCE  # They take a moment to notice a restart.
        network.serve(_PULL, self._on_pull)
        network.serve(_PUSH, self._on_push)
        network.serve(_COMMIT, self._on_commit)
        catalog.watchers.add(self._push_to_children)

    @property
    def keeper(self) -> str:
        if keeper := self.catalog.directory.keeper:
            return keeper.id
        raise absent("this node has yet to join")

    async def catch_up(self, node: str | Link, patience: float = PATIENCE) -> None:
        """Take the changes that another node has. It may have none, but not another history."""
        delta, theirs = await self._network.call(node, _PULL, self.catalog.revision, patience=patience)
        if delta:
            await self.catalog.apply(delta)
        elif not self.catalog.has_passed(theirs.revision):
            raise absent("it has another catalog")

    async def try_to_catch_up(self, node: str | None = None) -> bool:
        """With the keeper, or with another node. Says whether it answered."""
        try:
            if node or not self.is_keeper:
                await self.catch_up(node or self.keeper, BRIEF_PATIENCE)
        except RgmaError:
            return False
        return True

    async def agree_on(self, schema: Revision, caller: str) -> None:
        """Before working for another node: whichever of the two has the older schema must catch up."""
        catalog = self.catalog
        if schema != catalog.schema_revision:
            if not catalog.has_passed(schema):
                await self.catch_up(caller)
            if schema != catalog.schema_revision:
                raise stale("The schema")

    async def reconcile(self, parent: Link) -> None:
        """Agree on one catalog with a parent. Whichever has the newer copy, or any at all, gives it."""
        catalog, call = self.catalog, self._network.call
        delta, theirs = await call(parent, _PULL, catalog.revision)
        if delta is None and catalog.is_blank:
            delta, theirs = await call(parent, _PULL, EMPTY)
        if delta:
            return await catalog.apply(delta)
        if theirs.is_blank or catalog.has_passed(theirs.revision):
            base = theirs.revision if catalog.has_passed(theirs.revision) else EMPTY
            await call(parent, _PUSH, await catalog.since(base))
            if delta := (await call(parent, _PULL, catalog.revision))[0]:
                return await catalog.apply(delta)
        raise PermanentError(
            "conflict",
            f"{parent.address} has a catalog with another history than this node's. Join the node that "
            "this folder belongs with, or give another --data.",
        )

    async def commit(self, changes: Changes, schema: Revision | None = None) -> None:
        """Change the catalog, unless the schema is no longer at that revision."""
        try:
            commit = _Commit(changes, self.catalog.revision, schema)
            await self.catalog.apply(await self._network.call(self.keeper, _COMMIT, commit))
        except TemporaryError as error:
            if error.code != "unavailable" or self.is_keeper:
                raise
            keeper = self.catalog.directory.keeper
            raise absent(
                f"This changes the catalog, and its node {keeper and keeper.name} is away: {error}."
            ) from None

    def add_child(self, link: Link, revision: Revision) -> None:
        self._children[link] = revision
        self._push_to_children()

    async def _on_pull(self, known: Revision, _: Caller[None]) -> tuple[Delta | None, Copy]:
        catalog = self.catalog
        delta = await catalog.since(known) if catalog.has_passed(known) else None
        return delta, Copy(catalog.revision, catalog.is_blank)

    async def _on_push(self, delta: Delta, _: Caller[None]) -> Revision:
        schema = self.catalog.schema
        await self.catalog.apply(delta)
        if self.catalog.schema is not schema:
            await self._let_children_catch_up()
        return self.catalog.revision

    async def _on_commit(self, commit: _Commit, _: Caller[None]) -> Delta:
        catalog = self.catalog

        def checked() -> Changes:
            if not self.is_keeper or not catalog.has_passed(commit.known):
                raise absent("it has an older or another catalog")
            if commit.schema not in (None, catalog.schema_revision):
                raise stale("The schema")
            return commit.changes

        schema = catalog.schema
        await catalog.write(checked)
        if catalog.schema is not schema:
            await self._let_children_catch_up()
        return await catalog.since(commit.known)

    async def _let_children_catch_up(self) -> None:
        """So that a table made at one node can be written to at the next."""
        while time.monotonic() < self._children_due and self._lacks_a_child():
            await asyncio.sleep(0.02)
        if self._pushing:
            await asyncio.wait(list(self._pushing.values()), timeout=BRIEF_PATIENCE)

    def _lacks_a_child(self) -> bool:
        network, members = self._network, self.catalog.directory.members()
        children = (node for node in members if node.parent == network.node and node.state is State.UP)
        return any(network.links.get(child.id) not in self._children for child in children)

    def _push_to_children(self) -> None:
        self._children = {link: revision for link, revision in self._children.items() if link.is_open}
        for link in self._children.keys() - self._pushing.keys():
            self._pushing[link] = asyncio.create_task(self._push(link))

    async def _push(self, link: Link) -> None:
        with suppress(RgmaError):  # The child's next heartbeat tells it that it is behind.
            while (known := self._children.get(link)) and known != self.catalog.revision:
                delta = await self.catalog.since(known)
                self._children[link] = await self._network.call(link, _PUSH, delta, patience=BRIEF_PATIENCE)
                if self._children[link] == known or not self.catalog.has_passed(self._children[link]):
                    break
        del self._pushing[link]
