"""R2B7 from the cache into 1,024 parts with halos, each cut out and pickled as for its rank."""

import pickle
import resource
import subprocess
import sys
import time

from analysis.benchmarks import harness
from haloperf.workload.grid import halos, partition, source

RANKS = 1024


def main():
    # In another process, so that the generator's memory is not counted.
    subprocess.run(
        [sys.executable, "-c", "from haloperf.workload.grid import source; source.load_grid('R2B7', 1)"], check=True
    )
    for method in ("geometric", "metis"):
        began = time.perf_counter()
        grid = source.load_grid("R2B7", RANKS)
        parts = halos.Decomposition(grid, partition.cell_owners(grid, RANKS, method), RANKS)
        for rank in range(RANKS):
            pickle.dumps(parts.subdomain(rank))
        harness.report(f"R2B7 into 1,024 parts, {method}", time.perf_counter() - began, "s", at_most=30)
        del grid, parts
    harness.report("  peak memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9, "GB", at_most=3)
    harness.finish()


if __name__ == "__main__":
    main()
