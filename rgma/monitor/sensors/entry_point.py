"""Runs a Python sensor, and prints its rows. In a process of its own it can crash, hang or be upgraded."""

import json
import os
import pkgutil
import sys


def main(target: str) -> None:
    with open(os.dup(1), "w") as rows:
        os.dup2(2, 1)  # What the sensor itself prints is not a row.
        measured = pkgutil.resolve_name(target)()
        json.dump([measured] if isinstance(measured, dict) else list(measured), rows, default=str)


if __name__ == "__main__":
    main(sys.argv[1])
