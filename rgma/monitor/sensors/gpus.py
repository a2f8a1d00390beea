"""NVIDIA's GPUs, through NVML."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rgma.model.errors import PermanentError
from rgma.model.service import Row
from rgma.monitor.sensors.sensor import Asked


def has_nvml() -> bool:
    with suppress(OSError):
        ctypes.CDLL("libnvidia-ml.so.1")
        return True
    return False


def measure(asked: Asked) -> list[Row]:
    """It lets go of the driver each time, which an admin could not otherwise reset or unload."""
    try:
        import pynvml as nvml
    except ImportError:
        raise PermanentError("unsupported", "it needs the extra rgma[gpu]") from None
    try:
        nvml.nvmlInit()
    except nvml.NVMLError_DriverNotLoaded:  # Clusters give hosts without a GPU the same image.
        return []
    try:
        return [_row(nvml, gpu) for gpu in range(nvml.nvmlDeviceGetCount()) if asked.admits("gpu", gpu)]
    finally:
        nvml.nvmlShutdown()


def _row(nvml: Any, gpu: int) -> Row:
    device = nvml.nvmlDeviceGetHandleByIndex(gpu)
    readers: dict[str, Callable[[], Any]] = {
        "uuid": lambda: nvml.nvmlDeviceGetUUID(device),
        "model": lambda: nvml.nvmlDeviceGetName(device),
        "busy_percent": lambda: nvml.nvmlDeviceGetUtilizationRates(device).gpu,
        "total_bytes": lambda: nvml.nvmlDeviceGetMemoryInfo(device).total,
        "used_bytes": lambda: nvml.nvmlDeviceGetMemoryInfo(device).used,
        "temperature_celsius": lambda: nvml.nvmlDeviceGetTemperature(device, nvml.NVML_TEMPERATURE_GPU),
        "power_watts": lambda: nvml.nvmlDeviceGetPowerUsage(device) / 1000,
    }
    row: Row = {"gpu": gpu}
    for column, read in readers.items():
        with suppress(nvml.NVMLError_NotSupported, nvml.NVMLError_NoPermission):
            row[column] = read()
    return row
