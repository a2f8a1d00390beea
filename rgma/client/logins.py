"""The tokens that `rgma login` has stored, each for one node's URL."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rgma.client import profile
from rgma.model.errors import PermanentError


@dataclass(frozen=True)
class Login:
    token: str = field(repr=False)
    ca: str | None = None


def file() -> Path:
    return profile.user_file().with_name("logins.json")


def read() -> dict[str, Login]:
    """The newest is last."""
    try:
        return {url: Login(**login) for url, login in json.loads(profile.text_of(file()) or "{}").items()}
    except (ValueError, TypeError, AttributeError):
        raise PermanentError("corrupt", f"{file()} is damaged. Delete it, and log in again.") from None


def store(url: str, login: Login | None) -> None:
    from rgma.model.storage import write_private  # It brings SQLite, which other clients do without.

    logins = {other: asdict(kept) for other, kept in read().items() if other != url}
    try:
        file().parent.mkdir(0o700, parents=True, exist_ok=True)
        write_private(file(), json.dumps(logins | ({url: asdict(login)} if login else {}), indent=2))
    except OSError as error:
        raise PermanentError("invalid_request", f"Cannot write {file()}: {error.strerror}.") from None
