"""The `[rgma6]` table of a node's configuration."""

from typing import Annotated

import msgspec


class Rgma6Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    termination_seconds: Annotated[int, msgspec.Meta(gt=0, le=7 * 86_400)] = 900
    purge_seconds: Annotated[int, msgspec.Meta(gt=0, le=86_400)] = 300
    handler_hosts: tuple[str, ...] = ()  # Names and networks, besides each creator's own address.
    handler_ca: str | None = None
    listen: str | None = None
