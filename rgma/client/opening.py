"""What lets an asyncio object be used as `await thing` or as `async with thing`."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any, Self


class Opening(ABC):
    @abstractmethod
    async def _open(self) -> object:
        """Make ready. A second call does nothing."""

    @abstractmethod
    async def close(self) -> None: ...

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            await self._open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
