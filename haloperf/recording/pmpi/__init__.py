"""Recording any MPI program through a preloaded library: building that, launching the program, and its hooks."""
