"""`rgma-shell`. A short query must start fast, so what only a prompt or a mode needs is imported there."""

from rgma.cli.shell.arguments import main

__all__ = ["main"]
