"""steps.py HOW: steps of 20 ms in the interpreter and 20 ms in native code, by the process's CPU time."""

import ctypes
import hashlib
import sys
import time

import numpy as np
from mpi4py import MPI

comm, how = MPI.COMM_WORLD, sys.argv[1]
other = 1 - comm.rank
data = bytes(1 << 18)


def interpret():
    end_s = time.thread_time() + 0.02
    while time.thread_time() < end_s:
        sum(number * number for number in range(2000))


def hash_natively():
    end_s = time.thread_time() + 0.02
    while time.thread_time() < end_s:
        hashlib.sha256(data).digest()


def exchange():
    halo, everyones = np.zeros(1), np.zeros(3)
    MPI.Request.Waitall([comm.Irecv(halo, other), comm.Isend(np.ones(1), other)])
    comm.Allgatherv(np.full(comm.rank + 1, comm.rank + 1.0), [everyones, [1, 2]])
    assert (halo.tolist(), everyones.tolist(), comm.sendrecv(comm.rank, other)) == ([1], [1, 2, 2], other)


if how == "api":
    import haloperf

    exchange = haloperf.wrap_exchange(exchange, neighbours=[other])
    hash_natively = haloperf.region("hashing")(hash_natively)
for _ in range(20):
    if how == "api":
        haloperf.mark_step()
    interpret()
    hash_natively()
    exchange()
if how == "api":
    haloperf.store(sys.argv[2])

# A native sleep must not be cut short by the sampler's signal.
assert ctypes.PyDLL(None).usleep(100_000) == 0
