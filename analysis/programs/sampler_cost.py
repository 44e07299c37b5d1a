"""Print the share of time that the sampler costs a loop of bytecode, from rounds with its timer on and off."""

import fcntl
import statistics
import time
from pathlib import Path

from mpi4py import MPI

PERF_EVENT_IOC_ENABLE, PERF_EVENT_IOC_DISABLE = 0x2400, 0x2401


def timed(request: int) -> float:
    fcntl.ioctl(event, request)
    start_s = time.perf_counter()
    sum(number * number % 7 for number in range(300_000))
    return time.perf_counter() - start_s


MPI.COMM_WORLD.Barrier()
event = next(int(link.name) for link in Path("/proc/self/fd").iterdir() if "perf_event" in str(link.resolve()))
print(statistics.median(timed(PERF_EVENT_IOC_ENABLE) / timed(PERF_EVENT_IOC_DISABLE) - 1 for _ in range(200)))
