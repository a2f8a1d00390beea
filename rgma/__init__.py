"""One SQL database over everything that a cluster or grid measures."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("rgma")
    raise AttributeError(f"module 'rgma' has no attribute {name!r}")
