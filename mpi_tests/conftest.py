"""Fixtures for tests that run on ranks, and for tests that launch jobs."""

import contextlib

import mpi4py
import pytest

from tests.support import launching

mpi4py.rc.thread_level = "single"


@pytest.fixture
def comm():
    """A copy of the world, so that no message of one test reaches the next."""
    from mpi4py import MPI

    duplicate = MPI.COMM_WORLD.Dup()
    yield duplicate
    duplicate.Free()


@pytest.fixture
def held(comm):
    """Holds MPI resources, and frees them before the communicator."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def one_rank_checksum(tmp_path_factory):
    """The checksum of the small replay on one CPU rank, which every rank count, device and transport must match."""
    out = tmp_path_factory.mktemp("one-rank")
    checksum = launching.stored_run(out, *launching.SMALL, "--device", "cpu", "--mode", "real")["checksum"]
    assert checksum
    return checksum
