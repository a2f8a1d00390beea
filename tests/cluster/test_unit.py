"""The unit, as systemd itself reads it."""

import subprocess

import pytest
from harness import RGMA


@pytest.mark.parametrize("user", ["rgma", "root"])
def test_systemd_has_no_complaint(tmp_path, user):
    unit = tmp_path / "rgma.service"
    unit.write_bytes(subprocess.check_output([RGMA, "unit", "--user", user]))
    ended = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert ended.returncode == 0 and "rgma.service" not in ended.stdout + ended.stderr, ended
