"""Tells systemd how the node is doing, if systemd started it."""

import logging
import os
import socket

logger = logging.getLogger(__name__)


class Notifier:
    def __init__(self) -> None:
        self._address = os.environ.pop(
            "NOTIFY_SOCKET", ""
        )  # The programs that it runs must not inherit this.

    @property
    def is_listening(self) -> bool:
        return bool(self._address)

    def send(self, *assignments: str) -> None:
        if not (address := self._address):
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
                line.settimeout(5)
                line.sendto(
                    "\n".join(assignments).encode(), f"\0{address[1:]}" if address[0] == "@" else address
                )
        except OSError as error:
            logger.warning("Cannot notify systemd at %s: %s", address, error)
