"""TLS contexts from files, with errors that name the file."""

import os
import ssl
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from rgma.model.errors import PermanentError


@dataclass(frozen=True)
class Tls:
    authorities: tuple[str, ...] = ()
    trusts_system: bool = False
    server_name: str | None = None  # If it is not the address's host.
    certificate: str | None = None
    key: str | None = None

    def context(self) -> ssl.SSLContext:
        """The same object, until one of its files changes."""
        files = filter(None, (*self.authorities, self.certificate, self.key))
        return _context(self, tuple(map(_changed, files)))


@lru_cache(16)
def _context(tls: Tls, _: object) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.trusts_system:
        context.load_default_certs()
    load_authorities(context, tls.authorities)
    if tls.certificate:
        load_certificate(context, tls.certificate, tls.key)
    return context


def load_authorities(context: ssl.SSLContext, paths: Iterable[str]) -> None:
    """Each is a PEM file, or a folder in OpenSSL's hashed form such as /etc/grid-security/certificates."""
    for path in paths:
        try:
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
        except OSError as error:
            reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise PermanentError("invalid_request", f"Cannot use {path} as a CA: {reason}.") from None


def load_certificate(context: ssl.SSLContext, certificate: str, key: str | None) -> None:
    def refuse_to_prompt() -> str:
        raise PermanentError("invalid_request", f"The key in {key or certificate} needs a passphrase.")

    try:
        context.load_cert_chain(certificate, key, refuse_to_prompt)
    except OSError as error:
        reason = (
            "that is no PEM certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
        )
        files = f"{certificate} with {key}" if key else certificate
        raise PermanentError("invalid_request", f"Cannot use {files}: {reason}.") from None


def _changed(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ctime_ns
    return None
