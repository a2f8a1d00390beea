"""The sensor that scrapes the Prometheus exporters in the node's configuration."""

import asyncio
import io
import time
from collections.abc import Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from rgma.model.errors import RgmaError
from rgma.model.service import Row
from rgma.monitor.blocking import in_thread
from rgma.monitor.sensors.sensor import Asked, Sensor
from rgma.monitor.settings import MonitorSettings

_LARGEST_PAGE = 16 << 20
_SHARE_OF_TIME = 0.8  # So that a silent exporter is given up before the sensor is.


def exporters_sensor(settings: MonitorSettings) -> Sensor:
    seconds = settings.sensor_seconds * _SHARE_OF_TIME

    async def scrape(name: str, url: str) -> list[Row]:
        rows, error = [], None
        try:
            rows = await asyncio.wait_for(in_thread(_samples, url, seconds), seconds)
        except TimeoutError:
            error = f"It took over {seconds:g} s."
        except (OSError, HTTPException, ValueError, RgmaError) as failure:
            error = str(failure)
        up = {"metric": "up", "labels": "{}", "value": float(error is None), "type": "gauge", "error": error}
        return [row | {"exporter": name} for row in (*rows, up)]

    async def measure(asked: Asked) -> Sequence[Row]:
        wanted = [item for item in settings.exporters.items() if asked.admits("exporter", item[0])]
        return [row for rows in await asyncio.gather(*(scrape(*item) for item in wanted)) for row in rows]

    return Sensor("metrics", measure)


def _samples(url: str, seconds: float) -> list[Row]:
    from rgma.files import prometheus  # Its library is large, and most nodes scrape nothing.

    return list(prometheus.samples(_page(url, seconds).decode().split("\n")))


def _page(url: str, seconds: float) -> bytes:
    """From that address alone: through no proxy, and after no redirection."""
    parts, deadline, page = urlsplit(url), time.monotonic() + seconds, io.BytesIO()
    connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    with closing(connect(parts.netloc, timeout=seconds)) as connection:
        target = (parts.path or "/metrics") + (parts.query and f"?{parts.query}")
        connection.request("GET", target, headers={"Accept": "text/plain;version=0.0.4"})
        with connection.getresponse() as reply:
            if reply.status != 200:
                raise HTTPException(f"It answered {reply.status} {reply.reason}.")
            while page.write(reply.read1(1 << 16)):
                if time.monotonic() > deadline:
                    raise TimeoutError
                if page.tell() > _LARGEST_PAGE:
                    raise HTTPException(f"Its page is over {_LARGEST_PAGE >> 20} MB.")
            if reply.length:
                raise HTTPException("Its page was cut short.")
    return page.getvalue()
