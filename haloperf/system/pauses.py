"""Times in which a rank stands still: it waits for a core, or Python collects garbage."""

import contextlib
import gc
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from haloperf.results import samples

_SCHEDULER_FILE = Path("/proc/thread-self/schedstat")


class CoreWait:
    """Linux's count of how long this thread was ready to run while another had its core. Elsewhere it is 0."""

    def __init__(self) -> None:
        self._file = os.open(_SCHEDULER_FILE, os.O_RDONLY) if os.access(_SCHEDULER_FILE, os.R_OK) else None

    def total_s(self) -> float:
        """Return the wait so far. A reading takes a few microseconds."""
        return 0.0 if self._file is None else int(os.pread(self._file, 80, 0).split()[1]) * 1e-9


@contextlib.contextmanager
def collections() -> Iterator[list[float]]:
    """Note the start and the end of each garbage collection."""
    marks: list[float] = []

    def note(phase: str, info: object) -> None:
        marks.append(time.perf_counter())

    gc.callbacks.append(note)
    try:
        yield marks
    finally:
        gc.callbacks.remove(note)


def by_step(collection_marks: list[float], step_bounds: samples.Times) -> samples.Times:
    """Sum the collections that began in each step."""
    starts, ends = np.reshape(collection_marks, (-1, 2)).T
    return np.histogram(starts, step_bounds, weights=ends - starts)[0].astype(np.float64)
