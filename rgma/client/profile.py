"""A client's settings: the user's client.toml, over the host's."""

import os
from dataclasses import dataclass, fields
from pathlib import Path

import platformdirs

from rgma.model.errors import PermanentError, quoted

SYSTEM_FILE = Path("/etc/rgma/client.toml")


@dataclass(frozen=True)
class Profile:
    url: str | None = None
    ca: str | None = None
    certificate: str | None = None
    key: str | None = None


def user_file() -> Path:
    return platformdirs.user_config_path("rgma") / "client.toml"


def text_of(file: Path) -> str:
    """Empty if there is no such file."""
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        if not os.path.exists(file):  # Or is out of sight: a job may run with another user's HOME.
            return ""
        raise PermanentError("invalid_request", f"Cannot read {file}: {error.strerror}.") from None


def read_profile(file: Path) -> Profile:
    try:
        if not (text := text_of(file)):
            return Profile()
        import tomllib  # Most clients have no such file, and start the sooner.

        given = tomllib.loads(text)
    except ValueError as error:
        raise PermanentError("invalid_request", f"In {file}: {error}.") from None
    known = [field.name for field in fields(Profile)]
    for name, value in given.items():
        if name not in known:
            problem = f"there is no setting {quoted(name)}. There are {', '.join(known)}"
            raise PermanentError("invalid_request", f"In {file}: {problem}.")
        if not (value and isinstance(value, str)):
            raise PermanentError("invalid_request", f"In {file}: {name} takes text, not {quoted(value)}.")
        if name != "url":
            given[name] = str(file.parent / Path(value).expanduser())
    return Profile(**given)
