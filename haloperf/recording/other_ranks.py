"""Talking to the other ranks of a user's program. No long wait for them is silent, and MPI is never started here."""

import functools
import logging
import os
import sys
import time
import zlib
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Final, Self, TypeVar, cast

import numpy as np

from haloperf.errors import HaloperfError, InputError
from haloperf.results import run
from haloperf.system import clock_offset, launcher

if TYPE_CHECKING:
    from mpi4py import MPI

TIMEOUT: Final = "HALOPERF_TIMEOUT"
_PATIENCE_S = 300
_LOOK_AROUND_S = 1.0
_RULES = (
    "All ranks must call mark_step equally often, exchange alike and call store. If only some ranks step, name them "
    "with use_communicator."
)
_T = TypeVar("_T")

_log = logging.getLogger(__name__)


class AbsentError(HaloperfError):
    """Some ranks have not come to a meeting that the program can do without."""


class Peers:
    """The ranks that step together. A program without MPI is one rank.

    All methods but `use` are collective. Their messages travel on a private copy of the program's communicator, which
    the first meeting makes. A parameter `where` describes the place in the program, for error messages.

    A late rank may only be reading its input, so a long wait is an error only if the user has set a timeout.
    """

    def __init__(self) -> None:
        self._chosen_comm: MPI.Intracomm | None = None
        self._private_comm: MPI.Intracomm | None = None
        self._timeout_s = _read_timeout_s()
        self.warnings: list[run.Caveat] = []
        self._token = bytearray(8)
        self._is_introduced = False
        self._token_request: MPI.Request | None = None
        # While the ranks meet to store, this tells whether another one has given up.
        self._has_another_given_up: Callable[[], bool] | None = None
        self._has_given_up = False

    @classmethod
    def alone(cls) -> Self:
        """Return peers that consist of this process, and never call MPI."""
        peers = cls()
        peers._rank_and_size = (0, 1)
        return peers

    def use(self, comm: "MPI.Intracomm") -> None:
        """Use this communicator instead of COMM_WORLD."""
        self._chosen_comm = comm

    @property
    def comm(self) -> "MPI.Intracomm | None":
        """Return the program's communicator, or None if the program runs without MPI."""
        if "mpi4py.MPI" not in sys.modules:
            if launcher.task_count() == 1:
                return None
            launcher.load_mpi(None)  # The program that embeds Python may have started MPI.
        from mpi4py import MPI

        if MPI.Is_initialized() and not MPI.Is_finalized():
            return MPI.COMM_WORLD if self._chosen_comm is None else self._chosen_comm
        if launcher.task_count() > 1:
            raise InputError("MPI is not running. Mark steps and call store between MPI_Init and MPI_Finalize.")
        return None

    @property
    def rank(self) -> int:
        """Return this process's rank."""
        return self._rank_and_size[0]

    @functools.cached_property
    def size(self) -> int:
        """Return the number of ranks."""
        return self._rank_and_size[1]

    @functools.cached_property
    def _rank_and_size(self) -> tuple[int, int]:
        comm = self.comm
        return (0, 1) if comm is None else (comm.rank, comm.size)

    @functools.cached_property
    def uses_mpi(self) -> bool:
        """Tell whether the program ran MPI when this was first asked."""
        return self.comm is not None

    @property
    def job_token(self) -> str:
        """Return a word that the ranks share once they are introduced, and that no other job has."""
        return self._token.hex()

    def introduce(self) -> None:
        """Check the launch and send out the job's token. This never waits, and later calls only move the token on."""
        if self._token_request:
            self._token_request.Test()
        if self._is_introduced:
            return
        self._is_introduced = True
        comm = self.comm
        if self.rank == 0:
            self._token[:] = os.urandom(len(self._token))
        if self.uses_mpi and comm and self.size > 1:
            self._token_request = comm.Ibcast(self._token)
        elif self.uses_mpi:
            self._check_launcher()

    def _check_launcher(self) -> None:
        from mpi4py import MPI

        try:
            launcher.require_matching_launcher(MPI.COMM_WORLD.size, MPI.get_vendor()[0])
        except InputError as mismatch:
            self.warnings.append(run.Caveat(kind="missing-ranks", message=str(mismatch)))
            if launcher.task_number() == 0 or launcher.task_count() == 1:
                _log.warning("haloperf: warning: %s", mismatch)

    def meet_to_store(self, where: str, has_another_given_up: Callable[[], bool]) -> list[float]:
        """Meet as `timed_meetings` does, but raise AbsentError instead of waiting for long."""
        if self._has_given_up:  # The messages of that meeting are still under way.
            raise AbsentError(f"rank {self.rank} has missed the others at an earlier store.")
        self._has_another_given_up = has_another_given_up
        try:
            self.meet(where, fatal=False)
            if self._token_request:
                self._await(self._token_request, where, fatal=False)
            return self.timed_meetings(where)
        finally:
            self._has_another_given_up = None

    def meet(self, where: str, *, fatal: bool) -> None:
        """Wait until all ranks are at the same place, and raise an error if they are not.

        With `fatal`, end the job instead of raising, because another rank may be blocked in an exchange.
        """
        if self.size == 1:
            return
        comm = self.comm
        if comm is None:
            return
        if self._private_comm is None:
            duplicate, request = comm.Idup()
            self._await(request, where, fatal=fatal)
            self._private_comm = duplicate
        checksum = np.array([zlib.crc32(where.encode(errors="replace"))], np.int64)
        total = np.zeros(1, np.int64)
        self._await(self._private_comm.Iallreduce(checksum, total), where, fatal=fatal)
        if total[0] != checksum[0] * self.size:
            self._fail(f"is at {where}, and another rank is elsewhere", fatal=fatal)

    def timed_meetings(self, where: str) -> list[float]:
        """Meet several times, and return the readings of the clock by which the ranks' clocks can be aligned."""
        return clock_offset.timed_meetings(lambda: self.meet(where, fatal=True))

    def receivers(self, senders: Collection[int], exchange: str) -> list[int]:
        """Return the ranks that name this one among their senders."""
        where = f"the exchange {exchange}"
        self.meet(where, fatal=True)
        if self._private_comm is None:
            return []
        is_sender = np.isin(np.arange(self.size), list(senders)).astype(np.uint8)
        is_receiver = np.zeros_like(is_sender)
        self._await(self._private_comm.Ialltoall(is_sender, is_receiver), where, fatal=True)
        return [int(rank) for rank in np.flatnonzero(is_receiver)]

    def post_empty(self, senders: Collection[int], receivers: Collection[int]) -> list["MPI.Request"]:
        """Start a handshake, which is an exchange of empty messages."""
        comm = self._private_comm
        if comm is None:
            return []
        receives = [comm.Irecv(bytearray(), rank) for rank in senders]
        sends = [comm.Isend(b"", rank) for rank in receivers]
        return receives + sends

    def wait(self, requests: list["MPI.Request"], where: str) -> None:
        """Finish a handshake."""
        for request in requests:
            self._await(request, where, fatal=True)

    def gather(self, value: _T) -> list[_T]:
        """Return all ranks' values on rank 0, and an empty list elsewhere. The ranks must have met."""
        if self._private_comm is None:
            return [value]
        return self._private_comm.gather(value) or []

    def on_root(self, work: Callable[[], _T]) -> _T:
        """Do some work on rank 0. Return its result, or raise its error, on all ranks. The ranks must have met."""
        outcome: _T | HaloperfError | None = None
        if self.rank == 0:
            try:
                outcome = work()
            except HaloperfError as error:
                outcome = error
        if self._private_comm is not None:
            outcome = self._private_comm.bcast(outcome)
        if isinstance(outcome, HaloperfError):
            raise outcome
        return cast(_T, outcome)

    def _await(self, request: "MPI.Request", where: str, *, fatal: bool) -> None:
        began = time.monotonic()
        next_look_s = _LOOK_AROUND_S
        has_warned = False
        while not request.Test():
            waited_s = time.monotonic() - began
            if self._timeout_s and waited_s > self._timeout_s:
                self._fail(f"waited {self._timeout_s:g} s ({TIMEOUT}) for the others at {where}", fatal=fatal)
            if self._timeout_s or waited_s < next_look_s:
                continue
            next_look_s = waited_s + _LOOK_AROUND_S
            is_long = waited_s > _PATIENCE_S
            message = f"rank {self.rank} has waited {waited_s:.0f} s for the others at {where}. {_RULES}"
            if self._has_another_given_up and (is_long or self._has_another_given_up()):
                self._has_given_up = True
                raise AbsentError(message if is_long else f"rank {self.rank} came to {where} after another gave up.")
            if is_long and not has_warned:
                has_warned = True
                _log.warning("haloperf: warning: %s It goes on waiting, unless %s is set.", message, TIMEOUT)

    def _fail(self, what_happened: str, *, fatal: bool) -> None:
        message = f"rank {self.rank} {what_happened}. {_RULES}"
        comm = self.comm if fatal else None
        if comm is None:
            raise HaloperfError(message)
        print(f"haloperf: error: {message}", file=sys.stderr, flush=True)
        time.sleep(0.2)  # A launcher may drop output that it has not yet forwarded.
        comm.Abort(1)


def _read_timeout_s() -> float | None:
    text = os.environ.get(TIMEOUT)
    if not text:
        return None
    is_plain_number = text.replace(".", "", 1).isdecimal()
    if not is_plain_number or float(text) == 0:
        raise InputError(f"{TIMEOUT} takes a number of seconds above 0, and got {text!r}.")
    return float(text)
