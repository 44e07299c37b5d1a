"""The launcher, the MPI library, cores and clocks."""
