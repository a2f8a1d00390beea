"""Opens a file or standard input, and unpacks it if it is gzip."""

import gzip
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, cast

from rgma.model.errors import PermanentError

_GZIP = b"\x1f\x8b"


class _Unpacked(gzip.GzipFile):
    def seekable(self) -> bool:
        """The library says so of a pipe too."""
        return bool(cast(IO[bytes], self.fileobj).seekable())


@contextmanager
def read_errors() -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise PermanentError("invalid_data", f"It is not valid gzip: {error}.") from None
    except OSError as error:
        raise PermanentError("invalid_request", f"Cannot read it: {error.strerror}.") from None


@contextmanager
def opened(file: str) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        with read_errors():
            source = stack.enter_context(
                open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-")
            )
            is_packed = source.peek(len(_GZIP)).startswith(_GZIP)
        yield cast(IO[bytes], stack.enter_context(_Unpacked(fileobj=source))) if is_packed else source


def is_packed(source: IO[bytes]) -> bool:
    return isinstance(source, _Unpacked)


@contextmanager
def copied(source: IO[bytes]) -> Iterator[IO[bytes]]:
    """The rest of it in a temporary file, which can be read again and in any order."""
    with tempfile.NamedTemporaryFile(prefix="rgma-load-") as copy:
        with read_errors():
            shutil.copyfileobj(source, copy)
            copy.seek(0)
        yield copy
