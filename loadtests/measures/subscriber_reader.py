"""A program that reads many subscriptions, taking as little CPU from the node as it can.

It uses bare sockets, and counts host names where a client would parse JSON. Its arguments are the
node's address and port; its input is one line of JSON, `[[request, host, rows due], ...]`. It prints
"live" once all have subscribed, then "complete" once all have their rows, or else what went wrong.
"""

import json
import selectors
import socket
import sys
import time

SILENCE = 60  # Seconds without a row, after which the rest are taken for lost.
ANY_HOST = b'"node'


class Subscriber:
    def __init__(self, address: tuple[str, int], request: str, host: str, due: int) -> None:
        self.host, self.due = host, due
        self._name = json.dumps(host).encode()
        self._unfinished = b""
        self.socket = socket.create_connection(address, timeout=SILENCE)
        self.socket.sendall(request.encode())
        while b'"columns"' not in self._lines():
            pass
        self.socket.setblocking(False)

    def read(self) -> int:
        """Take what has arrived, and return how many rows it held."""
        lines = self._lines()
        rows = lines.count(self._name)
        self.due -= rows
        if self.due < 0 or lines.count(ANY_HOST) != rows:
            raise ValueError(f"{self.host} was sent a row twice, or another host's")
        return rows

    def _lines(self) -> bytes:
        data = self.socket.recv(1 << 16)
        if not data or b'{"error"' in data:
            raise ValueError(f"the subscription to {self.host} ended: {data[-300:]!r}")
        lines, _, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        return lines


def read_all(subscribers: list[Subscriber]) -> None:
    selector = selectors.DefaultSelector()
    for subscriber in subscribers:
        selector.register(subscriber.socket, selectors.EVENT_READ, subscriber)
    print("live", flush=True)
    due, last_row = sum(subscriber.due for subscriber in subscribers), time.monotonic()
    while due:
        if rows := sum(key.data.read() for key, _ in selector.select(timeout=1)):
            due, last_row = due - rows, time.monotonic()
        elif time.monotonic() - last_row > SILENCE:
            raise ValueError(f"{due} rows never came")
    print("complete", flush=True)


def main() -> None:
    address = (sys.argv[1], int(sys.argv[2]))
    try:
        subscribers = [Subscriber(address, *order) for order in json.loads(input())]
        read_all(subscribers)
    except (OSError, ValueError) as error:
        print(error, flush=True)
    else:
        sys.stdin.read()  # Hanging up now would give the node work while the clock may still run.


if __name__ == "__main__":
    main()
