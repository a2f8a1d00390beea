"""NVIDIA's own Python binding, over a stand-in for its driver's library. No test has had a real GPU."""

import subprocess

from harness import NodeProcess
from monitoring import named_rows

STAND_IN = r"""
#include <stdio.h>
enum { NOT_SUPPORTED = 3 };
typedef unsigned long long bytes;
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetUUID(long gpu, char *text, unsigned size) { snprintf(text, size, "GPU-%ld", gpu); return 0; }
int nvmlDeviceGetName(long gpu, char *text, unsigned size) { snprintf(text, size, "Model"); return 0; }
int nvmlDeviceGetUtilizationRates(long gpu, unsigned *percents) { percents[0] = 75; return 0; }
int nvmlDeviceGetMemoryInfo(long gpu, bytes *sizes) { sizes[0] = 1ULL << 36; sizes[2] = 1 << 30; return 0; }
int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned *degrees) { return NOT_SUPPORTED; }
int nvmlDeviceGetPowerUsage(long gpu, unsigned *milliwatts) { *milliwatts = 250500; return 0; }
"""


def test_gpus(tmp_path):
    library = tmp_path / "libnvidia-ml.so.1"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=STAND_IN, text=True, check=True
    )
    with NodeProcess(tmp_path / "data", environment={"LD_LIBRARY_PATH": str(tmp_path)}, sensors=True) as node:
        assert node.value("SELECT count(*) FROM monitor.host_gpu") == 2
        assert named_rows(node, "SELECT * EXCLUDE (host, time) FROM monitor.host_gpu WHERE gpu = 1") == [
            {
                "gpu": 1,
                "uuid": "GPU-2",
                "model": "Model",
                "busy_percent": 75,
                "total_bytes": 1 << 36,
                "used_bytes": 1 << 30,
                "temperature_celsius": None,
                "power_watts": 250.5,
            }
        ]
