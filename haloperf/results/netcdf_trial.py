"""Reading a NetCDF file once in a process of its own, because damage can make HDF5 loop for ever or crash.

This file is also the script of that process, so it imports nothing from haloperf.
"""

import math
import resource
import signal
import subprocess
import sys
from pathlib import Path

import netCDF4

# The limit is on CPU time, so neither a busy machine nor a slow file system makes a sound file look damaged.
_LEAST_CPU_S = 3
_SLOWEST_BYTES_PER_S = 5e6
_STEPS_PER_READ = 64
_UNREADABLE = 3  # An exit code that Python itself does not give.


def problem(file: Path) -> str | None:
    """Say why a file cannot be read to its end. Return None if it can, or if the trial could not be made."""
    # Without -P, this folder's modules would hide those of the standard library.
    command = [sys.executable, "-P", __file__, str(file.absolute())]
    trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if trial.returncode == -signal.SIGXCPU:
        return "HDF5 never finishes reading it"
    if trial.returncode < 0:
        return "HDF5 crashes on it"
    return trial.stdout.strip() if trial.returncode == _UNREADABLE else None


def _limit_resources(file: Path) -> None:
    used_s = sum(resource.getrusage(resource.RUSAGE_SELF)[:2])
    limit_s = math.ceil(used_s + _LEAST_CPU_S + file.stat().st_size / _SLOWEST_BYTES_PER_S)
    _, hard_limit_s = resource.getrlimit(resource.RLIMIT_CPU)
    if hard_limit_s != resource.RLIM_INFINITY:
        limit_s = min(limit_s, hard_limit_s)
    resource.setrlimit(resource.RLIMIT_CPU, (limit_s, hard_limit_s))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _read_whole(group: netCDF4.Dataset) -> None:
    for variable in group.variables.values():
        if variable.ndim < 2:
            variable[...]
        else:
            for first in range(0, variable.shape[1], _STEPS_PER_READ):
                variable[:, first : first + _STEPS_PER_READ]
    for inner in group.groups.values():
        _read_whole(inner)


def _main(file: Path) -> None:
    _limit_resources(file)
    try:
        with netCDF4.Dataset(file) as dataset:
            dataset.set_auto_mask(False)
            _read_whole(dataset)
    except Exception as error:  # netCDF4 passes damage on as errors of many types.
        print(getattr(error, "strerror", None) or error)
        sys.exit(_UNREADABLE)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
