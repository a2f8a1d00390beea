"""How every command ends: a message instead of a traceback, and the usual exit status."""

import os
import signal
import sys
from collections.abc import Callable, Iterable

from rgma.model.errors import MissingError, RgmaError


def exit_status(command: Callable[[], int]) -> int:
    try:
        status = command()
        sys.stdout.flush()
    except RgmaError as error:
        complain(error)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _give_up_output()  # The reader has had enough.
        return 128 + signal.SIGPIPE
    return status


def _give_up_output() -> None:
    """Python would try to write once more at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def located(error: RgmaError, place: str) -> RgmaError:
    """The same error, saying where in the user's input it arose."""
    message = f"{place}: {error}"
    if isinstance(error, MissingError):
        return MissingError(message, error.missing)
    return type(error)(error.code, message)


def complain(message: object) -> None:
    """Write to stderr. A message may quote data, which must not drive the terminal."""
    print(*map(printable, str(message).split("\n")), sep="\n", file=sys.stderr)


def print_lines(lines: list[str]) -> None:
    pass_through([encoded(lines)])


def encoded(lines: list[str]) -> bytes:
    return for_stdout("\n".join([*lines, ""]))


def for_stdout(text: str) -> bytes:
    return text.encode(sys.stdout.encoding, "backslashreplace")


def pass_through(chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        try:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            _give_up_output()
            raise SystemExit(f"Cannot write the output: {error.strerror}.") from None


def printable(text: str) -> str:
    """The text with control and other invisible characters spelled as Python escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
