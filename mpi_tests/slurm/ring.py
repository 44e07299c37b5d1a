"""Steps in which each rank trades one message with the next. Rank 0 works longer by the time given in milliseconds."""

import sys
import time

from mpi4py import MPI

SIZE_BYTES = 100_000
world = MPI.COMM_WORLD
sent, received = bytearray(SIZE_BYTES), bytearray(SIZE_BYTES)
for _ in range(12):
    time.sleep(0.005 + (float(sys.argv[1]) / 1e3 if world.rank == 0 else 0))
    world.Sendrecv(sent, (world.rank + 1) % world.size, recvbuf=received, source=(world.rank - 1) % world.size)
