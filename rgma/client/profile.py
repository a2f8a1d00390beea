"""A client's settings: the user's client.toml, over the host's."""

import os
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path

import platformdirs

from rgma.model.errors import PermanentError, quoted

SYSTEM_FILE = Path("/etc/rgma/client.toml")


@dataclass(frozen=True)
class Profile:
    url: str | None = None
    ca: str | None = None


def user_file() -> Path:
    return platformdirs.user_config_path("rgma") / "client.toml"


def read_profile(file: Path) -> Profile:
    try:
        given = tomllib.loads(file.read_text("utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return Profile()
    except OSError as error:
        if isinstance(error, PermissionError) and not os.access(file.parent, os.X_OK):
            return Profile()  # A job may run with another user's HOME.
        raise PermanentError("invalid_request", f"Cannot read {file}: {error.strerror}.") from None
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
