"""How a user's clients find that user's own nodes on this host.

A running node holds a lock on a small file that gives its URL and data folder. The kernel frees the
lock however the node ends, so a file that nobody holds is stale and its port may be a stranger's.
"""

import fcntl
import json
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from rgma.model.errors import PermanentError

# Every certificate that nodes make for themselves has this name. Asking for it selects that certificate.
ANY_NODE = "node.rgma.invalid"

log = logging.getLogger("rgma")


@dataclass(frozen=True)
class LocalNode:
    url: str
    data: Path


def default_data_dir() -> Path:
    """One folder for each host name, as hosts may share a home folder."""
    return platformdirs.user_data_path("rgma") / socket.gethostname()


def state_dir() -> Path:
    """Where announcements and spools live. Not the runtime folder, which cron jobs and reboots lose."""
    return platformdirs.user_state_path("rgma") / socket.gethostname()


def spools_dir() -> Path:
    return state_dir() / "spools"


def owner_token_path(data: Path) -> Path:
    return data / "owner.token"


def join_token_path(data: Path) -> Path:
    """For trusted nodes."""
    return data / "join.token"


def worker_token_path(data: Path) -> Path:
    return data / "worker.token"


def ca_path(data: Path) -> Path:
    return data / "ca.pem"


def own_ca_path(data: Path) -> Path:
    """Only a worker has one: the federation's CA signs nothing for it."""
    return data / "own-ca.pem"


def served_ca_path(data: Path) -> Path:
    """The CA of the certificate that a node shows."""
    return own if (own := own_ca_path(data)).exists() else ca_path(data)


def owner_token(data: Path) -> str | None:
    return token_in(owner_token_path(data))


def token_in(path: Path) -> str | None:
    """The token in this file, if a node has written one."""
    try:
        return path.read_text().strip()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise PermanentError("forbidden", f"Cannot read {path}: {error.strerror}.") from None


@contextmanager
def announce(url: str, data: Path) -> Iterator[None]:
    """Lead this user's clients to a node. Enter once it has bound its port; leave before it frees it."""
    path = state_dir() / "nodes" / f"{os.urandom(8).hex()}.json"
    with ExitStack() as held:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            draft = path.with_suffix(".new")
            held.callback(_remove, draft)
            file = held.enter_context(draft.open("xb", buffering=0))
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(json.dumps({"url": url, "data": str(data.resolve())}).encode())
            held.callback(_remove, draft.rename(path))
        except OSError as error:
            log.warning("Clients will need RGMA_URL and RGMA_TOKEN to find this node: %s", error)
        yield


def running_nodes() -> list[LocalNode]:
    nodes = []
    for path in (state_dir() / "nodes").glob("*.json"):
        with suppress(OSError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                announced = json.load(file)
                nodes.append(LocalNode(announced["url"], Path(announced["data"])))
            else:
                path.unlink()
    return nodes


def own_node() -> LocalNode | None:
    """The node that a client means when it names none: the only one, or the default folder's."""
    nodes = running_nodes()
    if len(nodes) <= 1:
        return nodes[0] if nodes else None
    for node in nodes:
        if node.data == default_data_dir().resolve():
            return node
    listed = ", ".join(sorted(f"{node.url} (data in {node.data})" for node in nodes))
    raise PermanentError(
        "conflict", f"You have several nodes running: {listed}. Set RGMA_URL to one of them."
    )


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
