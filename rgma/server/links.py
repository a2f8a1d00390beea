"""WebSockets between nodes, in both directions."""

import asyncio
import urllib.request
from collections.abc import Callable

import aiohttp
from aiohttp import web
from yarl import URL

from rgma.model.errors import PermanentError
from rgma.peer.link import RefusedError, Socket, absent
from rgma.peer.network import Network
from rgma.server.trust import Trust

PROTOCOL = "rgma.1"
_CONNECT_SECONDS = 30


class _WebSocket:
    def __init__(
        self, socket: aiohttp.ClientWebSocketResponse | web.WebSocketResponse, abort: Callable[[], None]
    ) -> None:
        self._socket = socket
        self.abort = abort

    async def send(self, frame: bytes) -> None:
        await self._socket.send_bytes(frame)

    async def receive(self) -> bytes | None:
        message = await self._socket.receive()
        return message.data if message.type is aiohttp.WSMsgType.BINARY else None


async def accept(request: web.BaseRequest, network: Network) -> web.StreamResponse:
    socket = web.WebSocketResponse(protocols=[PROTOCOL], compress=False, max_msg_size=0, timeout=0)
    if socket.can_prepare(request).protocol != PROTOCOL or not (transport := request.transport):
        raise PermanentError(
            "invalid_request", f"/peer is a WebSocket of the protocol {PROTOCOL}, for other nodes."
        )
    await socket.prepare(request)
    await socket.send_str(network.node)
    await network.accept(_WebSocket(socket, transport.abort), request.remote or "")
    return socket


class Dialler:
    def __init__(self, trust: Trust, *, through_proxy: bool) -> None:
        self._trust = trust
        self._headers = {"Authorization": f"Bearer {trust.secret}"}
        self._through_proxy = through_proxy
        self._closing: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        await asyncio.gather(*self._closing)

    async def dial(self, url: str) -> tuple[Socket, str]:
        session = aiohttp.ClientSession(connector=self._connector(URL(url)))

        def hang_up() -> None:
            self._closing.add(task := asyncio.create_task(session.close()))
            task.add_done_callback(self._closing.discard)

        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                options = await self._trust.options(URL(url), session)
                socket = await session.ws_connect(
                    URL(url) / "peer", protocols=[PROTOCOL], max_msg_size=0, headers=self._headers, **options
                )
                return _WebSocket(socket, hang_up), await socket.receive_str()
        except BaseException as error:
            hang_up()
            if isinstance(error, RefusedError) or not isinstance(error, Exception):
                raise
            if doubt := getattr(getattr(error, "certificate_error", error), "verify_message", None):
                raise RefusedError("unavailable", f"{url} cannot be verified ({doubt})") from None
            if isinstance(error, aiohttp.WSServerHandshakeError) and error.status in (401, 403):
                raise RefusedError("unavailable", f"{url} does not take this node's join token") from None
            cause = getattr(error, "os_error", error)
            raise absent(
                f"{url} cannot be reached ({getattr(cause, 'strerror', None) or cause or 'no answer'})"
            ) from None

    def _connector(self, url: URL) -> aiohttp.BaseConnector | None:
        """aiohttp itself would ask the proxy for an Upgrade, which most refuse. This asks for a tunnel."""
        proxy = urllib.request.getproxies().get(url.scheme) if self._through_proxy else None
        if not proxy or urllib.request.proxy_bypass(url.host_port_subcomponent or ""):
            return None
        from aiohttp_socks import ProxyConnector, ProxyType

        address = URL(proxy if "://" in proxy else f"http://{proxy}")
        return ProxyConnector(
            address.host or "", address.port or 80, ProxyType.HTTP, address.user, address.password
        )
