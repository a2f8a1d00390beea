"""Calls that may never return, such as any that touch a dead mount."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


def detached(function: Callable[..., T], *arguments: Any) -> "Future[T]":
    """On a thread of its own, which neither fills a pool nor keeps the node from exiting."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, name="rgma-sensor", daemon=True).start()
    return future


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.wrap_future(detached(function, *arguments))
