"""The allreduces of a step on one rank, and the check of their sums."""

import functools

import numpy as np
from mpi4py import MPI

from haloperf.devices import base
from haloperf.results import run
from haloperf.workload import per_rank


class Allreduce:
    """A sum over all ranks, between two host buffers that are allocated once."""

    def __init__(self, name: str, values: int, comm: MPI.Intracomm, wait_for_device: base.Launch) -> None:
        self.name = name
        self._comm = comm
        self._send = np.ones(values)
        self._receive = np.ones(values)
        reduce = functools.partial(comm.Allreduce, [self._send, MPI.DOUBLE], [self._receive, MPI.DOUBLE], MPI.SUM)
        # The action of each of the two events. `Event.acts` says which of them a mode uses.
        self.phases: dict[run.EventKind, base.Launch] = {"sync": wait_for_device, "allreduce": reduce}

    def wrong_sum(self, step: int) -> str | None:
        """Sum known values through the call that is timed, and describe the first wrong result. Collective.

        The values are whole numbers, so their sum is exact in any order. They depend on the step, so that a result
        that is left over from an earlier call is wrong.
        """
        ranks = self._comm.size
        stamps = np.arange(len(self._send)) + step + 1.0
        self._send[:] = stamps * (self._comm.rank + 1)
        self._receive[:] = 0
        self.phases["allreduce"]()
        expected = stamps * (ranks * (ranks + 1) // 2)
        wrong = np.flatnonzero(self._receive != expected)
        if not wrong.size:
            return None
        first = wrong[0]
        return (
            f"allreduce {self.name} left {wrong.size:,} of {expected.size:,} values wrong; "
            f"value {first} is {self._receive[first]:.17g} instead of {expected[first]:.17g}"
        )


def allreduces_of(
    step: per_rank.Step, comm: MPI.Intracomm, device: base.Device, *, stream_ordered: bool = False
) -> dict[str, Allreduce]:
    """Set up every allreduce that the step uses.

    The host needs the device's values before it can sum them, so it waits even if exchanges are `stream_ordered`.
    """
    wait_for_device = device.synchronize_stream if stream_ordered else device.synchronize
    return {
        name: Allreduce(name, allreduce.values, comm, wait_for_device) for name, allreduce in step.allreduces().items()
    }
