"""The environment in which unmodified MPI and PVM programs are traced."""

import os
import re
from collections.abc import Mapping, Sequence

from rgma.model.errors import PermanentError
from rgma.trace import library, mpi

HOST_SOCKET = "trace.sock"  # In the folder of the host's node. native/process.c has the name too.


def traced_environment(
    address: str,
    command: Sequence[str] = (),
    environment: Mapping[str, str] = os.environ,
    *,
    wait: bool = True,
    forward: Sequence[str] = (),
) -> dict[str, str]:
    """`environment`, changed so that what `command` starts is traced by the reader at `address`.

    That may be several addresses with colons between them, of which each process takes the first that has
    a reader on its host. Without `wait`, a full ring drops events at once. The variables named in
    `forward` follow ours to other hosts. The first call at a site compiles wrappers, for some seconds.
    """
    preloaded = [str(library.path_of(name)) for name in ("rgma_trace", "rgma_preload")]
    wrappers = list(map(str, mpi.wrappers(command, environment)))
    for path in preloaded + wrappers:
        if re.search(r"[\s:]", path):
            message = (
                f"The loader cannot preload {path}, as it has a space or a colon. Move it to a plainer path."
            )
            raise PermanentError("unsupported", message)
    traced = dict(environment)
    traced["RGMA_TRACE_SOCKET"] = address
    traced["RGMA_TRACE_MPI"] = ":".join(wrappers)
    if not wait:
        traced["RGMA_TRACE_WHEN_FULL"] = "drop"
    _extend(traced, "LD_PRELOAD", ":", preloaded)
    names = ["LD_PRELOAD", *(name for name in traced if name.startswith("RGMA_TRACE_") or name in forward)]
    _extend(traced, "PVM_EXPORT", ":", names)
    if wrappers:
        _forward_in_open_mpi(traced, names)
    return traced


def _extend(environment: dict[str, str], name: str, separator: str, items: Sequence[str]) -> None:
    listed = [*environment.get(name, "").split(separator), *items]
    environment[name] = separator.join(dict.fromkeys(filter(None, listed)))


def _forward_in_open_mpi(environment: dict[str, str], names: Sequence[str]) -> None:
    """Unlike MPICH and Slurm, it passes other hosts only the variables that it is told to.

    Version 4 drops any whose value has an equals sign.
    """
    if "OMPI_MCA_mca_base_env_list" in environment:
        separator = environment.get("OMPI_MCA_mca_base_env_list_delimiter", ";")
        _extend(environment, "OMPI_MCA_mca_base_env_list", separator, names)
    else:  # That list would make mpirun refuse the user's own -x. A file of options does not.
        options = mpi.kept_file("".join(f"-x {name}\n" for name in names))
        _extend(environment, "OMPI_MCA_mca_base_envar_file_prefix", ",", [str(options)])
