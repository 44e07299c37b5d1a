"""A clock that shows the same time on all ranks of a replay."""

import time

from mpi4py import MPI

from haloperf.system import clock_offset


class SharedClock:
    """Counts the time since the ranks last met.

    `origin` is the moment at which rank 0 left that meeting, on this rank's `perf_counter`. `error_s` is the most
    that the origin can have been off at any meeting so far.
    """

    def __init__(self, comm: MPI.Comm) -> None:
        """Hold the first meeting. Collective."""
        self._comm = comm
        self.origin = 0.0
        self.error_s = 0.0
        self.meet()

    def meet(self) -> None:
        """Align the clocks, and return on all ranks at once. Collective."""
        readings_s = clock_offset.timed_meetings(self._comm.Barrier)
        root_readings_s = self._comm.bcast(readings_s)
        alignment = clock_offset.align(self._comm.rank, readings_s, root_readings_s)
        self.origin = alignment.origin_s
        self.error_s = max(self.error_s, alignment.error_s)
        self._comm.Barrier()

    def now(self) -> float:
        """Return the time since the origin."""
        return time.perf_counter() - self.origin
