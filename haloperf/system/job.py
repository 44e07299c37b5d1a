"""The ranks of a job, and how they fail together instead of hanging."""

import contextlib
import sys
import time
import traceback
from collections.abc import Iterator

from mpi4py import MPI

from haloperf import units
from haloperf.errors import HaloperfError

_POLL_S = 0.002


class Job:
    """Its own communicator, and that of the ranks on this node."""

    def __init__(self, world: MPI.Intracomm) -> None:
        self._world, self.comm = world, world.Dup()
        self.node = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.rank, self.size = self.comm.rank, self.comm.size
        self.is_root = self.rank == 0
        self._shared_error: HaloperfError | None = None

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Raise on all ranks the HaloperfError that any raises inside. Collective.

        The body must not communicate after anything that may fail. Ranks that finish early sleep, so
        that they leave the cores to a rank that builds the grid or compiles.
        """
        failure = None
        try:
            yield
        except HaloperfError as error:
            failure = error
        everyone = self.comm.Ibarrier()
        while not everyone.Test():
            time.sleep(_POLL_S)
        if not self.comm.allreduce(failure is not None):
            return
        failures = {rank: error for rank, error in enumerate(self.comm.allgather(failure)) if error}
        rank, first = next(iter(failures.items()))
        if len(failures) < self.size or len({str(error) for error in failures.values()}) > 1:
            others = f" (and {units.counted(len(failures) - 1, 'other')})" if len(failures) > 1 else ""
            first = type(first)(f"rank {rank}{others}: {first}")
        self._shared_error = first
        raise first

    @contextlib.contextmanager
    def aborting(self) -> Iterator[None]:
        """End the whole job on an error that the other ranks do not know of."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if error is self._shared_error or self.size == 1:
                raise
            # When many ranks fail at once, the lowest aborts the job before the others speak.
            time.sleep(0 if self.is_root else 1 + 2 * self.rank / self.size)
            reason = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
            if not isinstance(error, HaloperfError | KeyboardInterrupt):
                reason = f"unexpected failure\n{traceback.format_exc().rstrip()}"
            print(f"haloperf: error: rank {self.rank}: {reason}", file=sys.stderr, flush=True)
            time.sleep(0.2)  # A launcher may drop output that it has not yet forwarded.
            self._world.Abort(getattr(error, "exit_code", 1))
