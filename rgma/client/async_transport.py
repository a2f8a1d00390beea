"""HTTP to one node for asyncio, by the same rules as `transport`."""

import asyncio

import aiohttp

from rgma.client import forks, protocol
from rgma.client.locator import Locator
from rgma.client.protocol import Request
from rgma.model.errors import RgmaError

_BROKEN = (aiohttp.ClientError, OSError)
_inherited: list[aiohttp.ClientSession] = []


class AsyncReply:
    """A successful reply: a JSON `body`, or rows that are still to be read."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.headers = {name.lower(): value for name, value in response.headers.items()}
        self.has_rows = response.status == 200 and protocol.has_rows(self.headers)
        self.body = b""
        self._response = response

    async def read(self) -> bytes:
        """The next bytes to arrive; none at the reply's end."""
        try:
            return await self._response.content.readany()
        except _BROKEN:
            self.close()
            raise protocol.broken_reply(self.headers) from None

    def close(self) -> None:
        self._response.close()


class AsyncTransport:
    def __init__(self, locator: Locator, patience: float) -> None:
        self.locator = locator
        self._patience = patience
        self._session: aiohttp.ClientSession | None = None
        forks.watch(self)

    async def send(self, request: Request) -> AsyncReply:
        retries = protocol.Retries(request, self._patience)
        while True:
            try:
                return await self.send_once(request)
            except RgmaError as error:
                await asyncio.sleep(retries.pause_after(error, self.locator.has_reached_node))

    async def send_once(self, request: Request) -> AsyncReply:
        endpoint = self.locator.locate()
        path = endpoint.address.host if endpoint.address.scheme == "unix" else None
        if self._session is None:
            connector = aiohttp.UnixConnector(path, limit=0) if path else aiohttp.TCPConnector(limit=0)
            self._session = aiohttp.ClientSession(connector=connector)
        try:
            response = await self._session.request(
                request.method,
                f"{'http://localhost' if path else endpoint.address}{request.path}",
                data=request.body,
                headers={**endpoint.headers, **request.headers},
                timeout=aiohttp.ClientTimeout(
                    sock_connect=request.connect_timeout, sock_read=request.silence
                ),
                allow_redirects=False,
                ssl=endpoint.tls.context() if endpoint.tls else True,
                server_hostname=endpoint.tls.server_name if endpoint.tls else None,
            )
            self.locator.reached(endpoint)
            reply = AsyncReply(response)
            if not reply.has_rows:
                reply.body = await response.read()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as cause:
            raise protocol.unreachable(endpoint.address, cause) from None
        except _BROKEN as cause:
            self.locator.reached(endpoint)
            raise protocol.no_reply(endpoint.address, cause, endpoint.suspicion) from None
        if response.status != 200:
            raise protocol.failure(response.status, reply.headers, reply.body, endpoint.address)
        return reply

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def after_fork(self) -> None:
        # Even collecting the session would act on an event loop whose selector the parent shares.
        if self._session:
            _inherited.append(self._session)
        self._session = None
