"""The file that makes a copy of a folder a backup. It is written last, so a backup that has it is whole."""

from datetime import datetime
from pathlib import Path

import msgspec

from rgma.model.errors import PermanentError
from rgma.model.storage import write_private
from rgma.server.folder import BACKUP_MANIFEST, check_version


class Manifest(msgspec.Struct, frozen=True):
    format: str
    started: datetime
    checksums: dict[str, str]  # Of each file but the segments, which the journal answers for.


def write_manifest(backup: Path, manifest: Manifest) -> None:
    write_private(backup / BACKUP_MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)).decode())


def read_manifest(backup: Path) -> Manifest:
    path = backup / BACKUP_MANIFEST
    if not path.exists():
        raise PermanentError(
            "not_found", f"{backup} has no {BACKUP_MANIFEST}, so it is no backup, or was never finished."
        )
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=Manifest)
    except ValueError as error:
        raise PermanentError("corrupt", f"Cannot read {path}: {error}. Use another backup.") from None
    check_version(backup, manifest.format)
    return manifest


def manifest_of(folder: Path) -> Manifest | None:
    """None for a node's folder."""
    if (marker := folder / "format").exists():
        check_version(folder, marker.read_text(errors="replace").strip())
        return None
    if (folder / BACKUP_MANIFEST).exists():
        return read_manifest(folder)
    raise PermanentError(
        "not_found", f"{folder} is neither a node's folder nor a finished backup. Name one with --data."
    )
