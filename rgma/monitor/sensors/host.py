"""The sensors that read a few counters of the kernel's, which never keeps them waiting."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from rgma.model.clock import SECOND
from rgma.model.service import Row
from rgma.monitor.sensors.rates import Rates
from rgma.monitor.sensors.sensor import Asked, as_text

_CPU_MODES = ("user", "system", "iowait", "steal", "idle")


@cache
def _lasting_facts() -> Row:
    facts: Row = {"kernel": platform.release(), "architecture": platform.machine()}
    with suppress(OSError):
        facts["os"] = platform.freedesktop_os_release()["PRETTY_NAME"]
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return facts | {
        "cpu_model": model and model[1],
        "cpus": psutil.cpu_count(),
        "cores": psutil.cpu_count(logical=False),
        "memory_bytes": psutil.virtual_memory().total,
        "booted": int(psutil.boot_time() * SECOND),
    }


async def info(site: str | None, _: Asked) -> list[Row]:
    return [{"site": site, **_lasting_facts()}]


async def load(_: Asked) -> list[Row]:
    load1, load5, load15 = (round(average, 2) for average in os.getloadavg())
    return [{"load1": load1, "load5": load5, "load15": load15, "cpus": _lasting_facts()["cpus"]}]


async def cpu(rates: Rates, asked: Asked) -> list[Row]:
    t = psutil.cpu_times()  # Guests' time is already in user and nice.
    totals = t.user + t.nice, t.system + t.irq + t.softirq, t.iowait, t.steal, t.idle
    seconds, rises = rates.advance(None, totals, asked)
    row: Row = {f"{mode}_seconds": round(total, 2) for mode, total in zip(_CPU_MODES, totals, strict=True)}
    if whole := sum(rises):
        shares = {mode: 100 * rise / whole for mode, rise in zip(_CPU_MODES, rises, strict=True)}
        shares["busy"] = shares["user"] + shares["system"] + shares["steal"]
        row |= {f"{mode}_percent": round(share, 2) for mode, share in shares.items()}
    return [row | {"interval_seconds": round(seconds, 3)}]


async def memory(_: Asked) -> list[Row]:
    main, swap = psutil.virtual_memory(), psutil.swap_memory()
    return [
        {
            "total_bytes": main.total,
            "available_bytes": main.available,
            "used_bytes": main.total - main.available,
            "free_bytes": main.free,
            "cached_bytes": main.cached,
            "swap_total_bytes": swap.total,
            "swap_used_bytes": swap.used,
        }
    ]


async def network(rates: Rates, asked: Asked) -> list[Row]:
    interfaces, rows = psutil.net_io_counters(pernic=True, nowrap=False), []
    rates.keep_only(interfaces)
    for name, counts in interfaces.items():
        if asked.admits("interface", as_text(name)):
            seconds, (received, sent) = rates.advance(name, (counts.bytes_recv, counts.bytes_sent), asked)
            rows.append(
                {
                    "interface": as_text(name),
                    "received_bytes_per_second": round(received / seconds, 1),
                    "sent_bytes_per_second": round(sent / seconds, 1),
                    "interval_seconds": round(seconds, 3),
                    "received_bytes": counts.bytes_recv,
                    "sent_bytes": counts.bytes_sent,
                    "received_packets": counts.packets_recv,
                    "sent_packets": counts.packets_sent,
                    "errors": counts.errin + counts.errout,
                    "drops": counts.dropin + counts.dropout,
                }
            )
    return rows
