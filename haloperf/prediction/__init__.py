"""What was not run: other faults, other rank counts, and workloads made from timers. It needs no MPI."""
