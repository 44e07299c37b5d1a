"""The other ranks of a user's program. No wait for them lasts for ever, and MPI is never started from here."""

import functools
import os
import sys
import time
import zlib
from collections.abc import Collection
from typing import TYPE_CHECKING, Final, TypeVar

import numpy as np

from haloperf.errors import HaloperfError, InputError
from haloperf.system import clock_offset, launcher

if TYPE_CHECKING:
    from mpi4py import MPI

TIMEOUT: Final = "HALOPERF_TIMEOUT"
_DEFAULT_TIMEOUT_S = 300
_T = TypeVar("_T")


class Peers:
    """A program without MPI is one rank. All methods but `use` are collective."""

    def __init__(self) -> None:
        self._given: MPI.Intracomm | None = None
        self._own: MPI.Intracomm | None = None
        text = os.environ.get(TIMEOUT) or str(_DEFAULT_TIMEOUT_S)
        if not text.replace(".", "", 1).isdecimal() or not float(text):
            raise InputError(f"{TIMEOUT} takes a number of seconds above 0, and got {text!r}.")
        self._timeout_s = float(text)

    def use(self, comm: "MPI.Intracomm") -> None:
        """Take another communicator than the world."""
        self._given = comm

    @property
    def comm(self) -> "MPI.Intracomm | None":
        """Return the program's communicator."""
        if "mpi4py.MPI" not in sys.modules:
            if launcher.task_count() == 1:
                return None
            launcher.load_mpi(None)  # The program that embeds Python may have started MPI.
        from mpi4py import MPI

        if MPI.Is_initialized() and not MPI.Is_finalized():
            return MPI.COMM_WORLD if self._given is None else self._given
        if launcher.task_count() > 1:
            raise InputError("MPI is not running. Mark steps and call store between MPI_Init and MPI_Finalize.")
        return None

    @functools.cached_property
    def place(self) -> tuple[int, int]:
        """Return this rank and the number of ranks."""
        return (0, 1) if (comm := self.comm) is None else (comm.rank, comm.size)

    def meet(self, where: str, *, fatal: bool) -> None:
        """Wait for all ranks to be at the same place. `fatal` ends the job if not, since one may be in an exchange."""
        if self.place[1] == 1 or (comm := self.comm) is None:
            return
        if self._own is None:
            own, request = comm.Idup()
            self._await(request, where, fatal=fatal)
            self._own = own
        here, total = np.array([zlib.crc32(where.encode(errors="replace"))], np.int64), np.zeros(1, np.int64)
        self._await(self._own.Iallreduce(here, total), where, fatal=fatal)
        if total[0] != here[0] * self.place[1]:
            self._fail(f"is at {where}, and another rank is elsewhere", fatal=fatal)

    def timed_meetings(self, where: str) -> list[float]:
        """Return the clock's readings around some meetings, by which the ranks' clocks can be aligned."""
        readings = [time.perf_counter()]
        for _ in range(clock_offset.BARRIERS):
            self.meet(where, fatal=True)
            readings.append(time.perf_counter())
        return readings

    def receivers(self, senders: Collection[int], exchange: str) -> list[int]:
        """Find the ranks that name this one among their senders."""
        self.meet(where := f"the exchange {exchange}", fatal=True)
        asks = np.isin(np.arange(self.place[1]), list(senders)).astype(np.uint8)
        asked = np.zeros_like(asks)
        if self._own is not None:
            self._await(self._own.Ialltoall(asks, asked), where, fatal=True)
        return [int(rank) for rank in np.flatnonzero(asked)]

    def post_empty(self, senders: Collection[int], receivers: Collection[int]) -> list["MPI.Request"]:
        """Start a handshake."""
        if (own := self._own) is None:
            return []
        return [*(own.Irecv(bytearray(), rank) for rank in senders), *(own.Isend(b"", rank) for rank in receivers)]

    def wait(self, requests: list["MPI.Request"], where: str) -> None:
        """Finish a handshake."""
        for request in requests:
            self._await(request, where, fatal=True)

    def gather(self, value: _T) -> list[_T]:
        """Return all ranks' values on rank 0, and nothing elsewhere. The ranks must have met."""
        return [value] if self._own is None else self._own.gather(value) or []

    def from_first(self, value: _T | HaloperfError | None) -> _T:
        """Return rank 0's value everywhere, or raise its error everywhere."""
        shared: _T | HaloperfError = value if self._own is None else self._own.bcast(value)  # type: ignore[assignment]
        if isinstance(shared, HaloperfError):
            raise shared
        return shared

    def _await(self, request: "MPI.Request", where: str, *, fatal: bool) -> None:
        deadline = time.monotonic() + self._timeout_s
        while not request.Test():
            if time.monotonic() > deadline:
                self._fail(f"waited {self._timeout_s:g} s ({TIMEOUT}) for the others at {where}", fatal=fatal)

    def _fail(self, what: str, *, fatal: bool) -> None:
        message = (
            f"rank {self.place[0]} {what}. All ranks must call mark_step equally often, exchange alike and call store. "
            "If only some ranks step, name them with use_communicator."
        )
        if not fatal or (comm := self.comm) is None:
            raise HaloperfError(message)
        print(f"haloperf: error: {message}", file=sys.stderr, flush=True)
        time.sleep(0.2)  # A launcher may drop output that it has not yet forwarded.
        comm.Abort(1)
