"""The ranks of a job, and how they fail together instead of hanging."""

import contextlib
import sys
import time
import traceback
from collections.abc import Iterator, Sequence

from mpi4py import MPI

from haloperf import units
from haloperf.errors import HaloperfError

_POLL_S = 0.002


class Job:
    """All ranks of a launch. `comm` is a private copy of the world, and `node` holds the ranks on this node."""

    def __init__(self, world: MPI.Intracomm) -> None:
        """Make the communicators. Collective."""
        self._world = world
        self.comm = world.Dup()
        self.node = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.rank = self.comm.rank
        self.size = self.comm.size
        self.is_root = self.rank == 0
        self._shared_error: HaloperfError | None = None

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If the body raises a HaloperfError on any rank, raise it on all ranks. Collective.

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
        if self.comm.allreduce(failure is not None):
            self._shared_error = _first_failure(self.comm.allgather(failure))
            raise self._shared_error

    @contextlib.contextmanager
    def aborting(self) -> Iterator[None]:
        """End the whole job if the body raises an error that the other ranks do not know of."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if error is self._shared_error or self.size == 1:
                raise
            if not self.is_root:
                # When many ranks fail at once, the lowest aborts the job before the others speak.
                time.sleep(1 + 2 * self.rank / self.size)
            print(f"haloperf: error: rank {self.rank}: {_reason(error)}", file=sys.stderr, flush=True)
            time.sleep(0.2)  # A launcher may drop output that it has not yet forwarded.
            self._world.Abort(getattr(error, "exit_code", 1))


def _first_failure(by_rank: Sequence[HaloperfError | None]) -> HaloperfError:
    """Return the error of the lowest rank that failed. It names that rank, unless all ranks failed alike."""
    failures = {rank: error for rank, error in enumerate(by_rank) if error}
    rank = min(failures)
    error = failures[rank]
    messages = {str(failure) for failure in failures.values()}
    if len(failures) == len(by_rank) and len(messages) == 1:
        return error
    culprits = f"rank {rank}"
    if len(failures) > 1:
        culprits += f" (and {units.counted(len(failures) - 1, 'other')})"
    return type(error)(f"{culprits}: {error}")


def _reason(error: BaseException) -> str:
    """Describe the error that is being handled. Only an unexpected one gets its traceback."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, HaloperfError):
        return str(error)
    return f"unexpected failure\n{traceback.format_exc().rstrip()}"
