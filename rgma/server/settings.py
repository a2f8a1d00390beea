"""A node's configuration: defaults, then a TOML file, then the command line."""

import socket
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from rgma.client.local import default_data_dir
from rgma.engine.limits import Limits
from rgma.model.errors import PermanentError, quoted

Text = Annotated[str, msgspec.Meta(min_length=1)]
NodeName = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9._-]{1,255}\Z")]
Host = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9._:-]{1,255}\Z")]
Url = Annotated[str, msgspec.Meta(pattern=r"\Ahttps?://[^\s/?#@]+(/[^\s?#]*)?\Z")]

_PATHS = ("data", "certificate", "key", "peer_ca")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    data: Text = msgspec.field(default_factory=lambda: str(default_data_dir()))
    listen: str = "127.0.0.1:8484"
    name: NodeName = msgspec.field(default_factory=socket.gethostname)
    site: str | None = None
    auth: bool = True
    join: Url | None = None
    outbound_only: bool = False
    advertise: Url | None = None
    tls: bool = False
    allow_plain_http: bool = False
    aliases: tuple[Host, ...] = ()
    certificate: Text | None = None
    key: Text | None = None
    peer_ca: Text | None = None
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise ValueError("key needs certificate")

    def serves_tls(self, *, is_loopback: bool) -> bool:
        return bool(self.tls or self.certificate) or not (is_loopback or self.allow_plain_http)

    @property
    def folder(self) -> Path:
        return Path(self.data).expanduser().resolve()

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        if not (host and port.isascii() and port.isdecimal() and int(port) < 65_536):
            raise PermanentError(
                "invalid_request", f"Cannot listen on {quoted(self.listen)}. Give HOST:PORT."
            )
        return host.removeprefix("[").removesuffix("]"), int(port)


def load_settings(file: Path | None, overrides: Mapping[str, Any]) -> Settings:
    try:
        given = tomllib.loads(file.read_text("utf-8-sig")) if file else {}
        for name in _PATHS:
            if file and given.get(name) and isinstance(given[name], str):
                given[name] = str(file.parent / Path(given[name]).expanduser())
        for name, value in overrides.items():
            _check_option(name, value)
        return msgspec.convert({**given, **overrides}, Settings)
    except OSError as error:
        raise PermanentError("invalid_request", f"Cannot read {file}: {error.strerror}.") from None
    except ValueError as error:
        raise PermanentError("invalid_request", f"In {file}: {error}.") from None


def _check_option(name: str, value: object) -> None:
    try:
        msgspec.convert({name: value}, Settings)
    except msgspec.ValidationError:
        form = "a URL such as https://HOST:8484" if name == "join" else "up to 255 letters, digits and ._-"
        raise PermanentError("invalid_request", f"--{name} takes {form}, not {quoted(value)}.") from None
