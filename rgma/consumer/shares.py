"""Each caller's share of the node's queries, so that one cannot starve the rest."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from rgma.consumer.gate import Gate
from rgma.consumer.terms import Terms

_MOST_WAITING = 128


class Shares:
    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._gates: WeakValueDictionary[str, Gate] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, terms: Terms, *, patient: bool = False) -> AsyncIterator[None]:
        """A query that another node has passed on has had its turn there, and must not wait for a second."""
        if terms.principal.is_admin or terms.is_passed_on:
            yield
            return
        gate = self._gates.setdefault(
            terms.principal.name, Gate("of your queries", self._slots, _MOST_WAITING)
        )
        await gate.enter(patient=patient)
        try:
            yield
        finally:
            gate.leave()
