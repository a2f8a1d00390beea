"""A thread that runs jobs in order. An executor's futures and locks would cost as much as a small commit."""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue


class Worker:
    def __init__(self, name: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[Callable[[], None], asyncio.Future[None]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def run(self, job: Callable[[], None]) -> "asyncio.Future[None]":
        """The job runs even if the future is cancelled."""
        done = self._loop.create_future()
        self._jobs.put((job, done))
        return done

    def stop(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        while self._work_once():
            pass

    def _work_once(self) -> bool:
        """A call of its own, so that the thread does not hold the last job's files while it waits."""
        if (item := self._jobs.get()) is None:
            return False
        job, done = item
        try:
            job()
        except Exception as error:
            self._loop.call_soon_threadsafe(settle, done, error)
        else:
            self._loop.call_soon_threadsafe(settle, done, None)
        return True


def settle(done: "asyncio.Future[None]", error: Exception | None) -> None:
    if done.cancelled():
        return
    if error:
        done.set_exception(error)
    else:
        done.set_result(None)
