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
    """Reads Linux's count of how long this thread was ready to run while another had its core.

    On other systems the count is always 0.
    """

    def __init__(self) -> None:
        self._file: int | None = None
        if os.access(_SCHEDULER_FILE, os.R_OK):
            self._file = os.open(_SCHEDULER_FILE, os.O_RDONLY)

    def total_s(self) -> float:
        """Return the wait so far. A reading takes a few microseconds."""
        if self._file is None:
            return 0.0
        # The file holds the nanoseconds on a core, the nanoseconds of waiting, and the number of time slices.
        waited_ns = os.pread(self._file, 80, 0).split()[1]
        return int(waited_ns) * 1e-9


@contextlib.contextmanager
def collections() -> Iterator[list[float]]:
    """Yield a list that receives the start time and then the end time of each garbage collection."""
    marks: list[float] = []

    def note(phase: str, info: object) -> None:
        marks.append(time.perf_counter())

    gc.callbacks.append(note)
    try:
        yield marks
    finally:
        gc.callbacks.remove(note)


def by_step(collection_marks: list[float], step_bounds: samples.Times) -> samples.Times:
    """Return, for each step, the total duration of the collections that began in it."""
    starts_s, ends_s = np.reshape(collection_marks, (-1, 2)).T
    totals_s, _ = np.histogram(starts_s, step_bounds, weights=ends_s - starts_s)
    return totals_s.astype(np.float64)
