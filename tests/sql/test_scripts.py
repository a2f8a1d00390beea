"""Runs each file in scripts/ on a new node, whose clock stands at 2030-01-01 until a script moves it.

Blank lines part a script's records. A line `params JSON` may follow the first line of any that has SQL.

    statement ok            SQL; several may follow, each ended by a semicolon
    statement count N       SQL that inserts or deletes N rows
    statement error CODE    SQL, then ---- and a part of the message
    query TYPES [named]     SQL, then ---- and the rows, with tabs between cells. TYPES has a letter for each
                            column: Integer, Real, Boolean or Text. With `named`, the names come first.
    subscribe               SQL, which is left running
    receive                 ---- and the next rows of the last subscription
    advance 59s             or 10min, 2h, 7d
    restart
"""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from clocked import ManualClock, NodeThread

SCRIPTS = Path(__file__).with_name("scripts")
LETTERS = {"I": "[A-Z]*INT(EGER)?", "R": "FLOAT|DOUBLE|DECIMAL.*", "B": "BOOLEAN", "T": ".*"}


def as_lines(rows):
    def cell(value):
        return (
            "NULL" if value is None else (value or "(empty)") if isinstance(value, str) else json.dumps(value)
        )

    return ["\t".join(map(cell, row)) for row in rows]


class Script(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.clock = folder, ManualClock()
        self.restart()

    def restart(self):
        self.close()
        self.node = self.enter_context(NodeThread(self.folder, self.clock))

    def run(self, head, *lines):
        params = None
        if lines and lines[0].startswith("params "):
            params, lines = json.loads(lines[0].removeprefix("params ")), lines[1:]
        divider = lines.index("----") if "----" in lines else len(lines)
        sql, expected = "\n".join(lines[:divider]), list(lines[divider + 1 :])
        match head.split():
            case ["statement", "ok"]:
                for statement in sql.split(";\n"):
                    self.node.sql(statement, params)
            case ["statement", "count", count]:
                assert list(self.node.sql(sql, params).values()) == [int(count)]
            case ["statement", "error", code]:
                reply, [part] = self.node.post(sql, params), expected
                assert reply.status < 500, reply.body
                assert reply.error["code"] == code and part in reply.error["message"], reply.body
            case ["query", letters, *named] if named in ([], ["named"]):
                reply = self.node.sql(sql, params)
                names = [[column["name"] for column in reply["columns"]]] if named else []
                found, types = (
                    as_lines(names + reply["rows"]),
                    [column["type"] for column in reply["columns"]],
                )
                assert found == expected, found
                assert re.fullmatch(" ".join(f"({LETTERS[letter]})" for letter in letters), " ".join(types))
                assert len(types) == len(letters), types
            case ["subscribe"]:
                body, headers = {"sql": sql, "params": params or []}, {"Content-Type": "application/json"}
                self.stream = self.enter_context(self.node.open("POST", "/sql", json.dumps(body), headers))
                assert "columns" in (first := json.loads(self.stream.readline())), first
            case ["receive"]:
                found = []
                while len(found) < len(expected) and (rows := json.loads(self.stream.readline())["rows"]):
                    found += as_lines(rows)
                assert found == expected, found
            case ["advance", period]:
                self.clock.advance(period)
            case ["restart"]:
                self.restart()
            case _:
                raise ValueError(f"There is no record {head!r}.")


@pytest.mark.parametrize("path", sorted(SCRIPTS.glob("*.test")), ids=lambda path: path.stem)
def test_script(path, tmp_path):
    text, failures = path.read_text("utf-8"), []
    with Script(tmp_path / "data") as script:
        for record in re.finditer(r"^[^#\n].*(?:\n.+)*", text, re.MULTILINE):
            try:
                script.run(*record[0].split("\n"))
            except AssertionError as failure:
                line = text.count("\n", 0, record.start()) + 1
                failures.append(f"{path.name}:{line}: {str(failure).splitlines()[0]}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
