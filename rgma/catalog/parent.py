"""A node's link to its parent: the first of its join URLs that takes it, for as long as that answers."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from rgma.model.errors import PermanentError, RgmaError, TemporaryError
from rgma.peer.link import Link, RefusedError, absent
from rgma.peer.network import Network

_SECONDS_TO_CONNECT = 2  # While another URL waits its turn. It doubles each time that it was too short.
_MOST_SECONDS_TO_CONNECT = 32
_SILENCE_TO_LEAVE = 4


class ParentLink:
    def __init__(
        self, urls: Sequence[str], network: Network, settle: Callable[[Link, str], Awaitable[None]]
    ) -> None:
        """`settle` gets a new link and the node at its other end, and raises if that cannot be the parent."""
        self.link: Link | None = None
        self._urls = list(urls)
        self._network = network
        self._settle = settle
        self._seconds = _SECONDS_TO_CONNECT

    async def renew(self) -> bool:
        """Says whether it took a new link."""
        has_choice = len(self._urls) > 1
        if link := self.link:
            if link.is_open and not (has_choice and link.silence > _SILENCE_TO_LEAVE):
                return False
            if link.is_open:
                self._urls.sort(key=lambda url: url == link.address)
            link.close()
            self.link = None
        errors: list[RgmaError] = []
        for url in self._urls:
            try:
                self.link = await self._link_to(url, self._seconds if has_choice else None)
            except RgmaError as error:
                if error.code == "forbidden":  # It is about this node, so another must not be tried.
                    raise
                errors.append(error)
            else:
                self._seconds = _SECONDS_TO_CONNECT
                return True
        raise _summary(errors)

    async def _link_to(self, url: str, seconds: float | None) -> Link:
        try:
            async with asyncio.timeout(seconds):
                link, node = await self._network.connect(url)
        except TimeoutError:
            self._seconds = min(2 * self._seconds, _MOST_SECONDS_TO_CONNECT)
            raise absent(f"{url} does not answer") from None
        try:
            await self._settle(link, node)
        except BaseException:
            link.close()
            raise
        return link


def _summary(errors: list[RgmaError]) -> RgmaError:
    """It is worth trying again if it is for any of them."""
    if len(errors) == 1:
        return errors[0]
    text = "; ".join(str(error).removesuffix(".") for error in errors)
    if all(isinstance(error, RefusedError) for error in errors):
        return RefusedError("unavailable", text)
    if any(isinstance(error, TemporaryError) and not isinstance(error, RefusedError) for error in errors):
        return absent(text)
    return PermanentError("conflict", f"{text}.")
