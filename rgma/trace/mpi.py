"""Compiles the MPI wrappers with each of the site's MPIs, once."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs

from rgma.model.errors import PermanentError
from rgma.trace import library

_COMPILERS = ("mpicc", "mpicc.mpich", "mpicc.openmpi", "mpiicx")
_LAUNCHER = re.compile(r"mpi(?:run|exec)(\..+)?")
_SOURCES = ("mpi_wrappers.c", "mpi_handles.c")
_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-pthread")
_SECONDS_TO_COMPILE = 120

log = logging.getLogger("rgma")


def cache_folder() -> Path:
    """What it holds is loaded into the user's programs, so nobody else may be able to change it."""
    folder = platformdirs.user_cache_path("rgma") / "mpi"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        message = f"Cannot keep MPI's wrappers in {folder}: {error.strerror}. Set XDG_CACHE_HOME."
        raise PermanentError("forbidden", message) from None
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermanentError(
            "forbidden", f"Other users can change {folder}. Remove it, or set XDG_CACHE_HOME."
        )
    return folder


def kept_file(text: str) -> Path:
    """A file in the cache that holds this text."""
    path = cache_folder() / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.txt"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.write(text)
        os.replace(file.name, path)
    return path


def wrappers(command: Sequence[str], environment: Mapping[str, str]) -> list[Path]:
    """For each MPI library that the command might use, a file named `for-` and its soname."""
    found: dict[str, Path] = {}
    for compiler in _compilers(command, environment):
        try:
            built = _built(compiler, environment)
        except (OSError, subprocess.SubprocessError) as error:
            cause = getattr(error, "stderr", None) or error
            log.warning("Programs built by %s will not be traced: %s", compiler, str(cause).strip())
        else:
            found.setdefault(built.name, built)
    return list(found.values())


def _compilers(command: Sequence[str], environment: Mapping[str, str]) -> list[Path]:
    """MPICC alone if it is set. Otherwise the launcher's own first, as two MPIs may share a soname."""

    def find(name: str | Path) -> Path | None:
        path = shutil.which(name, path=environment.get("PATH"))
        return Path(path).absolute() if path else None

    if chosen := environment.get("MPICC"):
        if not (compiler := find(chosen)):
            raise PermanentError("not_found", f"MPICC is {chosen!r}, which is not a program.")
        return [compiler]
    names: list[str | Path] = list(_COMPILERS)
    if command and (launcher := find(command[0])) and (named := _LAUNCHER.fullmatch(launcher.name)):
        names.insert(0, launcher.with_name(f"mpicc{named[1] or ''}"))
    distinct: dict[Path, Path] = {}
    for compiler in filter(None, map(find, names)):
        distinct.setdefault(compiler.resolve(), compiler)  # Not run by that name: Open MPI's goes by its own.
    return list(distinct.values())


def _run(command: Sequence[str | Path], environment: Mapping[str, str], *, check: bool = True) -> str:
    return subprocess.run(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=check,
        timeout=_SECONDS_TO_COMPILE,
    ).stdout


def _built(compiler: Path, environment: Mapping[str, str]) -> Path:
    """A folder is renamed into place whole, so jobs may race, even from several hosts."""
    place = cache_folder() / _fingerprint(compiler, environment)
    if found := next(place.glob("for-*"), None):
        return found
    with tempfile.TemporaryDirectory(dir=place.parent) as scratch:
        output = Path(scratch, "built", "wrappers.so")
        output.parent.mkdir(0o700)
        _run([compiler, *_FLAGS, *(library.folder() / name for name in _SOURCES), "-o", output], environment)
        soname = re.search(r"^\s*(libmpi\w*\.so[.\d]*) ", _run(["ldd", output], environment), re.MULTILINE)
        if not soname:
            raise OSError("its MPI is not a shared library")
        with output.open("rb") as file:
            os.fsync(file.fileno())
        built = output.rename(output.with_name(f"for-{soname[1]}"))
        try:
            built.parent.rename(place)
        except OSError:
            if not (place / built.name).exists():
                raise
        return place / built.name


def _fingerprint(compiler: Path, environment: Mapping[str, str]) -> str:
    real = compiler.resolve()
    settings = _run([compiler, "-show"], environment, check=False)
    digest = hashlib.sha256(
        repr((os.uname().machine, real, real.stat().st_mtime_ns, settings, _FLAGS)).encode()
    )
    for source in [*sorted(library.folder().glob("*.h")), *(library.folder() / name for name in _SOURCES)]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]
