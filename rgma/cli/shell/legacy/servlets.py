"""Calls to `/R-GMA/SERVLET/OPERATION`."""

from typing import NamedTuple
from urllib.parse import urlencode
from xml.etree import ElementTree

import rgma
from rgma.client.protocol import Request
from rgma.model.errors import PermanentError, TemporaryError

Row = list[str | None]

_FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class UnknownResourceError(TemporaryError):
    """The node no longer has this producer or consumer."""


class Tuples(NamedTuple):
    rows: list[Row]
    is_last: bool
    warning: str | None

    @property
    def value(self) -> str:
        return self.rows[0][0] or ""


class Servlets:
    def __init__(self, db: rgma.Connection) -> None:
        self._db = db

    def call(self, servlet: str, operation: str, **parameters: object) -> Tuples:
        """A list repeats its parameter, and None leaves it out."""
        given = {name: value for name, value in parameters.items() if value is not None}
        form = urlencode(given, doseq=True, errors="surrogateescape").encode()
        reply = self._db.send(Request("POST", f"/R-GMA/{servlet}/{operation}", form, _FORM))
        root = ElementTree.fromstring(reply.body or b"".join(reply.chunks()))
        if root.tag == "u":
            raise UnknownResourceError("unavailable", "The node has forgotten this producer or query.")
        if root.tag == "t":
            raise TemporaryError("unavailable", root.attrib["m"])
        if root.tag == "p":
            raise PermanentError("invalid_request", root.attrib["m"])
        cells = [None if cell.tag == "n" else cell.text or "" for cell in root if cell.tag != "e"]
        size = int(root.get("c", 1)) or 1
        rows = [cells[start : start + size] for start in range(0, len(cells), size)]
        return Tuples(rows, root.find("e") is not None, root.get("m"))

    def schema(self, operation: str, vdb: str, **parameters: object) -> Tuples:
        return self.call("SchemaServlet", operation, vdbName=vdb, canForward=True, **parameters)

    def definition(self, table: str) -> list[Row]:
        """Of `vdb.table`: each column's table, name, type, size, whether NOT NULL, and whether in the key."""
        vdb, _, name = table.rpartition(".")
        return self.schema("getTableDefinition", vdb, tableName=name).rows

    def columns(self, table: str, *, with_metadata: bool = False) -> list[str]:
        names = [str(row[1]) for row in self.definition(table)]
        return [name for name in names if with_metadata or not name.lower().startswith("rgma")]
