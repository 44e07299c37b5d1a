"""Turning the MPI calls of a recorded program into steps, traces and timers."""
