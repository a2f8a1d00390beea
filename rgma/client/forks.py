"""A forked child inherits its parent's sockets, locks and unsent rows, and must use none of them."""

import os
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def after_fork(self) -> None:
        """Let go of what belongs to the parent. Runs in the child, before it has other threads."""


_watched: WeakSet[ForkAware] = WeakSet()


def watch(item: ForkAware) -> None:
    _watched.add(item)


def _tell_all() -> None:
    for item in list(_watched):
        item.after_fork()


os.register_at_fork(after_in_child=_tell_all)
