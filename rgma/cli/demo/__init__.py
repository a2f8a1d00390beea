"""`rgma demo`: a small real federation on loopback, with a traced job to look at."""

from rgma.cli.demo.tour import run

__all__ = ["run"]
