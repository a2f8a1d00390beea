"""The part of the catalog that a worker gets: the definitions and rules, the trusted nodes, and itself.

It lacks the audit trail, and whatever tells of other nodes' rows. So no other copy can be made from it.
"""

import msgspec
from msgspec.structs import replace

from rgma.catalog.catalog import SECTIONS
from rgma.catalog.directory import Directory, Holding, Node
from rgma.catalog.keyvalue import Delta, Entry


def excerpt(delta: Delta, worker: str, directory: Directory) -> Delta:
    shown = (_shown(entry, worker, directory) for entry in delta.entries)
    return replace(delta, entries=[entry for entry in shown if entry])


def _shown(entry: Entry, worker: str, directory: Directory) -> Entry | None:
    section, *_, node = entry.key.split("/")
    if section in SECTIONS or section == "dropped":
        return entry
    if section not in ("nodes", "holdings") or node not in directory.nodes:
        return None
    if node == worker:
        return entry
    if directory.nodes[node].is_worker:
        return None
    if entry.value is None:
        return entry
    if section == "nodes":
        kept = replace(msgspec.json.decode(entry.value, type=Node), report=None, key=None, vouching=None)
        return entry._replace(value=msgspec.json.encode(kept))
    claims = msgspec.json.decode(entry.value, type=Holding).claims  # They bind the worker's own rows.
    return entry._replace(value=msgspec.json.encode(Holding(claims=claims)) if claims else None)
