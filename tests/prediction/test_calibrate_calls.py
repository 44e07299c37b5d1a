"""Workloads from recorded MPI calls."""

import tomllib

import pytest

from haloperf import dispatch
from haloperf.calls.facts import Mark
from tests.support import toy_calls


@pytest.mark.parametrize("done_early", ["nothing", "the receive", "both"])
def test_a_request_that_is_done_early_does_not_change_a_wrapped_exchange(done_early):
    def post(mpi):
        received = [mpi.irecv(1 - mpi.rank, 10)]
        if mpi.rank == 0 and done_early != "nothing":
            mpi.wait([received.pop()], 11)
        pending = [*received, mpi.isend(1 - mpi.rank, 12)]
        if done_early == "both":
            mpi.wait(pending, 13)
            return []
        return pending

    def finish(mpi, pending):
        mpi.work(0.01)
        if pending:
            mpi.wait(pending, 14)

    def script(mpi):
        for _ in range(12):
            mpi.mark(Mark.STEP, "real")
            with mpi.region("flux"):
                mpi.work(5)
            with mpi.region("whole", Mark.OPEN_EXCHANGE):
                finish(mpi, post(mpi))
            with mpi.region("divergence"):
                mpi.work(5)
            with mpi.region("split", Mark.OPEN_EXCHANGE):
                pending = post(mpi)
            with mpi.region("rotation"):
                mpi.work(5)
            with mpi.region("split", Mark.OPEN_EXCHANGE):
                finish(mpi, pending)

    made = dispatch.calibrate([toy_calls.measured(script)], dispatch.LogOptions(), None, None)
    sequence = [next(iter(entry.items())) for entry in tomllib.loads(made.toml)["sections"][0]["sequence"]]
    assert sequence == [
        ("program", "flux"),
        ("exchange", "whole"),
        ("program", "divergence"),
        ("start", "split"),
        ("program", "rotation"),
        ("finish", "split"),
    ]
