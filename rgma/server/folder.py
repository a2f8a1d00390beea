"""The data folder: one node at a time, a format version, and the owner's token."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from rgma.client.local import owner_token_path
from rgma.model.errors import PermanentError
from rgma.model.storage import sync_folder, write_private

FORMAT = "1"
_OUR_NAMES = ("segments", "scratch", "journal.sqlite", "catalog.sqlite")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / "lock", blocking=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise PermanentError(
            "conflict", f"Another node is using {folder}. Stop it, or give another --data."
        ) from None
    except OSError as error:
        raise PermanentError("invalid_request", f"Cannot use {folder} for data: {error.strerror}.") from None
    try:
        _check_format(folder)
        yield
    finally:
        lock.release()


def _check_format(folder: Path) -> None:
    marker = folder / "format"
    if not marker.exists():
        if found := [name for name in _OUR_NAMES if (folder / name).exists()]:
            raise PermanentError(
                "conflict", f"{folder} holds {found[0]} but is no node's folder. Give another --data."
            )
        write_private(marker, f"{FORMAT}\n")
        sync_folder(folder.parent)
    elif (version := marker.read_text(errors="replace").strip()) != FORMAT:
        raise PermanentError(
            "unsupported",
            f"{folder} has format {version:.20}, and this release reads format {FORMAT}. Upgrade rgma.",
        )
    elif any(folder.glob("segments/*")) and not (folder / "catalog.sqlite").exists():
        raise PermanentError("corrupt", f"{folder} has rows but no catalog.sqlite. Restore it from a backup.")


def owner_token(folder: Path) -> str:
    path = owner_token_path(folder)
    if not path.exists():
        write_private(path, f"rgma_{secrets.token_urlsafe(32)}\n")
    if not (token := path.read_text().strip()):
        raise PermanentError(
            "invalid_request", f"{path} is empty. Delete it, and the node will make a new token."
        )
    return token
