"""The one primary and one secondary producer. Any new setting replaces a producer."""

import threading
from contextlib import suppress

from rgma.cli.shell.legacy.servlets import Servlets, UnknownResourceError
from rgma.model.errors import RgmaError


class Producer:
    def __init__(self, servlets: Servlets, kind: str, storage: str) -> None:
        self.storage = storage  # "memory", "database" or a store's name.
        self.periods = {"hrp": 600, "lrp": 600} if kind == "Primary" else {"hrp": 600}
        self.predicates: dict[str, str] = {}  # By folded table name.
        self._servlets = servlets
        self._kind = kind
        self._id: str | None = None
        self._closed = threading.Event()

    def renew(self) -> None:
        self.close()
        if self.predicates:
            self._create()
            for table, predicate in self.predicates.items():
                self._declare(table, predicate)

    def produce(self, table: str, predicate: str | None) -> None:
        """None stops producing the table. One that the node refuses is left out."""
        self.predicates.pop(table.lower(), None)
        self.renew()
        if predicate is not None:
            self._add(table, predicate)

    def insert(self, table: str, statement: str) -> None:
        try:
            self._insert(table, statement)
        except UnknownResourceError:
            self.renew()
            self._insert(table, statement)

    def close(self) -> None:
        if self._id is not None:
            self._closed.set()
            try:
                self._call("close")
            finally:
                self._id = None

    def _insert(self, table: str, statement: str) -> None:
        if self._id is None:
            self.renew()
        if table.lower() not in self.predicates:
            self._add(table, "")
        self._call("insert", insert=statement)

    def _add(self, table: str, predicate: str) -> None:
        if self._id is None:
            self._create()
        self._declare(table, predicate)
        self.predicates[table.lower()] = predicate

    def _create(self) -> None:
        is_named = self.storage not in ("memory", "database")
        self._id = self._call(
            f"create{self._kind}Producer",
            type="database" if is_named else self.storage,
            logicalName=self.storage if is_named else None,
            isHistory=True,
            isLatest=True,
        )
        if self._kind == "Secondary":  # Nothing else calls it, so the node would close it.
            self._closed = threading.Event()
            interval = int(self._servlets.call("RGMAService", "getTerminationInterval").value)
            threading.Thread(target=self._keep_alive, args=(self._closed, interval / 3), daemon=True).start()

    def _keep_alive(self, closed: threading.Event, seconds: float) -> None:
        while not closed.wait(seconds):
            with suppress(RgmaError):
                try:
                    self._call("showSignOfLife")
                except UnknownResourceError:
                    self.renew()

    def _declare(self, table: str, predicate: str) -> None:
        periods = {f"{name}Sec": seconds for name, seconds in self.periods.items()}
        self._call("declareTable", tableName=table, predicate=predicate, **periods)

    def _call(self, operation: str, **parameters: object) -> str:
        servlet = f"{self._kind}ProducerServlet"
        return self._servlets.call(servlet, operation, connectionId=self._id, **parameters).value
