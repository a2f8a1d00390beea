"""A port for clients that predate TLS 1.2, as R-GMA 6's C and C++ libraries do.

It is apart from the node's own, so that nodes and callers with tokens are never offered such TLS.
"""

import logging
import os
import ssl
import warnings
from functools import lru_cache

from aiohttp import web

from rgma.client.tls import load_authorities, load_certificate
from rgma.model.errors import PermanentError, RgmaError
from rgma.server.settings import Settings, address_in

logger = logging.getLogger(__name__)


async def open_rgma6_port(runner: web.BaseRunner, settings: Settings) -> None:
    if not (listen := settings.rgma6.listen):
        return
    assert settings.certificate
    files = settings.certificate, settings.key, settings.client_ca
    context = current = _context(*files, None)

    def renew(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        nonlocal current
        try:
            current = _context(*files, os.stat(files[0]).st_ctime_ns)
        except (OSError, RgmaError) as error:
            logger.warning("Keeping the former certificate on %s: %s", listen, error)
        connection.context = current

    context.sni_callback = renew
    try:
        await web.TCPSite(runner, *address_in(listen), ssl_context=context).start()
    except OSError as error:
        raise PermanentError(
            "conflict", f"Cannot listen on {listen}: {error.strerror}. Give another rgma6.listen."
        ) from None


@lru_cache(2)
def _context(
    certificate: str, key: str | None, authorities: tuple[str, ...], _changed: int | None
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        context.minimum_version = ssl.TLSVersion.TLSv1
    context.set_ciphers("ECDHE+AESGCM:ECDHE+AES:RSA+AES:@SECLEVEL=0")  # TLS 1.0 signs with MD5 and SHA-1.
    load_certificate(context, certificate, key)
    load_authorities(context, authorities)
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_ALLOW_PROXY_CERTS
    context.num_tickets = 0  # C++ takes any bytes that it did not ask for as a broken connection.
    return context
