"""The GPU that a user's program works on. CuPy is loaded only once the program is seen to use one."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Final

import numpy as np

from haloperf.errors import InputError
from haloperf.recording import regions
from haloperf.results import run, samples

if TYPE_CHECKING:
    from haloperf.devices import cuda_timing

MOST_BLOCK_REGIONS: Final = 100_000  # Each device region of a block needs a pair of CUDA events.


class Gpu:
    """Waits for the program's current GPU, and times device regions on it by CUDA events."""

    def __init__(self, note: regions.Note) -> None:
        try:
            self._cupy = importlib.import_module("cupy")
        except ImportError as error:
            raise InputError(f"Timing work on a GPU needs CuPy, which does not load ({error}).") from error
        self.synchronize = self._cupy.cuda.runtime.deviceSynchronize
        self._number = self._cupy.cuda.runtime.getDevice()  # Another thread would have another current GPU.
        self.timer: cuda_timing.LaunchTimer | None = None
        self._note = note
        self._open_pairs: list[int] = []
        self._region_count = 0

    def describe(self) -> run.Gpu:
        """Return the GPU's name and identity."""
        from haloperf.devices import selection

        return selection.describe_gpu(self._number)

    def begin(self) -> None:
        """Record the first event of a device region. Its two marks get their values when the block ends."""
        if not self.timer:
            from haloperf.devices import cuda_timing

            self.timer = cuda_timing.LaunchTimer(self._cupy.cuda.get_current_stream())
            self.timer.start(0)
        if self._region_count < MOST_BLOCK_REGIONS:
            self._region_count += 1
            self._note((regions.KERNEL_START, 0.0, regions.KERNEL_DURATION, 0.0))
            self._open_pairs.append(self.timer.begin())

    def end(self) -> None:
        """Record the second event of the innermost open device region."""
        if self._open_pairs and self.timer:
            self.timer.end(self._open_pairs.pop())

    def take(self) -> tuple[samples.Times, samples.Times]:
        """Return the start and the duration of each device region since the last call."""
        while self._open_pairs:
            self.end()
        if not self.timer:
            return np.empty(0), np.empty(0)
        self.synchronize()
        times = self.timer.take()
        self.timer.start(self._region_count)
        self._region_count = 0
        return times


def holds_gpu_array(values: Iterable[object]) -> bool:
    """Tell whether any value is a GPU array, a GT4Py field on a GPU, or a list or tuple that holds one."""
    for value in values:
        items = value if isinstance(value, list | tuple) else [value]
        for item in items:
            array = getattr(item, "ndarray", item)
            if hasattr(array, "__cuda_array_interface__"):
                return True
    return False
