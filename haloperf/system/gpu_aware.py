"""Whether the loaded MPI takes GPU pointers. A wrong guess is a segmentation fault, so ask first."""

import ctypes
import os

from mpi4py import MPI

from haloperf.errors import InputError
from haloperf.results import environment
from haloperf.system import mpi_library

_CUDA = 0  # MPIX_GPU_SUPPORT_CUDA in MPICH's mpi.h


def require_gpu_aware_mpi() -> None:
    """Refuse `--gpu-buffers device` unless the library says that it supports CUDA."""
    if problem := obstacle():
        raise InputError(f"{problem}, or use --gpu-buffers staged.")


def obstacle() -> str | None:
    """Say what keeps MPI from taking GPU pointers, and the fix."""
    # Cray's is an MPICH 3.4, whose query function aborts the job in a build without GPU support.
    if environment.family(mpi_library.version()) == "Cray MPICH":
        if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") != "1":
            return "Cray MPICH takes GPU buffers only with MPICH_GPU_SUPPORT_ENABLED=1. Set it"
        if not any("libmpi_gtl_cuda" in path.name for path in mpi_library.files()):
            return "Cray's GPU transport layer is not loaded. Link mpi4py to libmpi_gtl_cuda"
        return None
    vendor = MPI.get_vendor()[0]
    symbols = ctypes.CDLL(MPI.__file__)  # A lookup in mpi4py's module reaches the library behind it.
    if hasattr(symbols, "MPIX_GPU_query_support"):
        answer = ctypes.c_int()
        supported = not symbols.MPIX_GPU_query_support(_CUDA, ctypes.byref(answer)) and answer.value
        fix = "Load an MPICH built with --with-cuda, and do not set MPIR_CVAR_ENABLE_GPU=0"
    else:
        supported = (
            vendor != "MPICH" and hasattr(symbols, "MPIX_Query_cuda_support") and symbols.MPIX_Query_cuda_support()
        )
        fix = "Load a CUDA-aware MPI" + " (see 'ompi_info --all | grep cuda_support')" * (vendor == "Open MPI")
    return None if supported else f"{vendor} does not report CUDA support, which GPU pointers need. {fix}"
