"""What a control is, and what it takes to be one of its actions."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Control:
    """A row of `monitor.controls`."""

    host: str
    action: str
    target: str
    value: str | None
    dry_run: bool
    id: str
    expires: int
    caller: str
    by_admin: bool
    submitted: int


@dataclass(frozen=True)
class Effect:
    description: str  # An imperative, such as "switch host_load off".
    perform: Callable[[], Awaitable[str | None]]  # It may give some output, or raise that it failed.


@dataclass(frozen=True)
class Action:
    # At the host: works out what a control would do and changes nothing, or raises to refuse it.
    plan: Callable[[Control], Awaitable[Effect]]
    # Where the control was inserted: the hosts that `*` stands for, if not all.
    hosts: Callable[[Control], Awaitable[list[str]]] | None = None
