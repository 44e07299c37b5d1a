"""The synthetic MPI job: guards, set-up, exchanges, the timed loop and sampling."""
