"""A clock that the ranks share."""

import time

from mpi4py import MPI

from haloperf.system import clock_offset


class SharedClock:
    """`origin` is when rank 0 left the last meeting, on this rank's `perf_counter`.

    `error_s` is the most that it can have been off at any meeting.
    """

    def __init__(self, comm: MPI.Comm) -> None:
        """Collective."""
        self._comm = comm
        self.origin = self.error_s = 0.0
        self.meet()

    def meet(self) -> None:
        """Align the clocks, and return on all ranks at once. Collective."""
        marks = [time.perf_counter()]
        for _ in range(clock_offset.BARRIERS):
            self._comm.Barrier()
            marks.append(time.perf_counter())
        offset_s, error_s = clock_offset.offset_s(marks, on_root := self._comm.bcast(marks))
        self.origin, self.error_s = on_root[-1] + offset_s, max(self.error_s, error_s * bool(self._comm.rank))
        self._comm.Barrier()

    def now(self) -> float:
        """Return the time since the origin."""
        return time.perf_counter() - self.origin
