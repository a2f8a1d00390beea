"""One SQL database over everything that a cluster or grid measures.

    with rgma.connect() as db:
        print(db.query("SELECT 1 + 1").fetchall())

Each name is imported when it is first used, so that importing the package costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rgma.model.errors import MissingError, PermanentError, RgmaError, TemporaryError

if TYPE_CHECKING:
    from rgma.client.aio import AsyncConnection, AsyncProducer, AsyncStream, connect_async
    from rgma.client.async_on_demand import AsyncOnDemand
    from rgma.client.async_subscription import AsyncSubscription
    from rgma.client.connection import Connection, Stream, connect
    from rgma.client.producer import Producer
    from rgma.client.result import Result
    from rgma.client.subscription import Subscription

    __version__: str

__all__ = [
    "AsyncConnection",
    "AsyncOnDemand",
    "AsyncProducer",
    "AsyncStream",
    "AsyncSubscription",
    "Connection",
    "MissingError",
    "PermanentError",
    "Producer",
    "Result",
    "RgmaError",
    "Stream",
    "Subscription",
    "TemporaryError",
    "connect",
    "connect_async",
]

_NAMES_BY_MODULE = {
    "aio": ["AsyncConnection", "AsyncProducer", "AsyncStream", "connect_async"],
    "async_on_demand": ["AsyncOnDemand"],
    "async_subscription": ["AsyncSubscription"],
    "connection": ["Connection", "Stream", "connect"],
    "producer": ["Producer"],
    "result": ["Result"],
    "subscription": ["Subscription"],
}


def _load(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("rgma")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"rgma.client.{module}"), name)
    raise AttributeError(f"module 'rgma' has no attribute {name!r}")


if not TYPE_CHECKING:  # A type checker would take this to allow any name.
    __getattr__ = _load
