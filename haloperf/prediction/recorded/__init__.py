"""Other rank counts from one or two recordings of MPI calls. docs/predicting.md describes the method."""
