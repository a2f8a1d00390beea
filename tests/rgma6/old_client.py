"""Calls a node as R-GMA 6's clients do."""

import subprocess
import time
from dataclasses import dataclass, field
from itertools import count
from urllib.parse import urlencode
from xml.etree import ElementTree

PRIMARY, SECONDARY, ON_DEMAND = (f"{kind}ProducerServlet" for kind in ("Primary", "Secondary", "OnDemand"))
_numbers = count()


@dataclass
class Answer:
    tag: str
    message: str
    succeeded: int = 0
    rows: list = field(default_factory=list)
    is_last: bool = False

    @property
    def value(self):
        assert self.tag == "r", self.message
        [[value]] = self.rows
        return value


def read_answer(reply):
    assert reply.status == 200
    root = ElementTree.fromstring(reply.body)
    cells = [(cell.text or "") if cell.tag == "v" else None for cell in root if cell.tag != "e"]
    width, height = (int(root.get(name, 1)) if root.tag == "r" else 0 for name in "cr")
    assert len(cells) == width * height
    rows = [cells[row * width : (row + 1) * width] for row in range(height)]
    return Answer(root.tag, root.get("m", ""), int(root.get("o", 0)), rows, root.find("e") is not None)


def self_signed(folder, name):
    """A PEM file with a certificate and its key."""
    pem = folder / f"{name}.pem"
    options = f"-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    subprocess.run(
        ["openssl", "req", *options.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True
    )
    return pem


def eventually(condition):
    deadline = time.monotonic() + 15
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.03)
    return result


@dataclass
class Resource:
    client: "OldClient"
    servlet: str
    id: str

    def call(self, operation, **parameters):
        return self.client.call(f"{self.servlet}/{operation}", connectionId=self.id, **parameters)

    @property
    def connection(self):
        return f"{self.id} {self.client.node.url}/R-GMA/{self.servlet}"

    def insert(self, table, *rows, columns="id, note", **parameters):
        statements = [f"INSERT INTO default.{table} ({columns}) VALUES {row}" for row in rows]
        assert self.call("insert", insert=statements, **parameters).value == "OK"

    def take(self, count=None):
        """Pops until it has so many rows, or to the end."""
        total = Answer("r", "")

        def has_all():
            answer = self.call("pop", maxCount=5000)
            assert answer.tag == "r", answer.message
            total.rows, total.message = total.rows + answer.rows, total.message + answer.message
            return answer.is_last if count is None else len(total.rows) >= count

        eventually(has_all)
        return total


class OldClient:
    def __init__(self, node):
        self.node = node

    def call(self, operation, **parameters):
        return read_answer(
            self.node.request("POST", f"/R-GMA/{operation}?{urlencode(parameters, doseq=True)}")
        )

    def schema(self, operation, **parameters):
        return self.call(f"SchemaServlet/{operation}", vdbName="default", canForward="true", **parameters)

    def table(self, columns="id INTEGER PRIMARY KEY, note VARCHAR(200)", rules=("::RW",)):
        name = f"old_{next(_numbers)}"
        statement = f"CREATE TABLE {name} ({columns})"
        assert self.schema("createTable", createTableStatement=statement, tableAuthz=rules).value == "true"
        return name

    def producer(self, table, servlet=PRIMARY, predicate="", hrp=600, **parameters):
        parameters = {"type": "database", "isHistory": "true", "isLatest": "true"} | parameters
        id = self.call(f"{servlet}/create{servlet.removesuffix('Servlet')}", **parameters).value
        producer = Resource(self, servlet, id)
        declared = producer.call(
            "declareTable", tableName=f"default.{table}", predicate=predicate, hrpSec=hrp, lrpSec=600
        )
        assert declared.value == "OK"
        return producer

    def consumer(self, select, type, **parameters):
        id = self.call("ConsumerServlet/createConsumer", select=select, queryType=type, **parameters).value
        return Resource(self, "ConsumerServlet", id)

    def query(self, select, type="latest", **parameters):
        return self.consumer(select, type, **parameters).take()

    def rows(self, select, type="latest", **parameters):
        return sorted(self.query(select, type, **parameters).rows)

    def registry(self, table):
        parameters = {"vdbName": "default", "canForward": "true", "tableName": table}
        return self.call("RegistryServlet/getAllProducersForTable", **parameters).rows
