"""Which device a rank uses. CuPy and Numba are imported only here, and only when needed."""

import dataclasses
import os
from pathlib import Path

from haloperf import cache
from haloperf.devices import base, emulated
from haloperf.errors import InputError
from haloperf.results import run

_NO_DEVICE = 100  # cudaErrorNoDevice
_INSTALL = "Install cupy-cuda12x or cupy-cuda13x to match the driver, with its extra [ctk] if no CUDA toolkit is loaded"
_ALTERNATIVE = "or pass --device emulated to model a GPU"


@dataclasses.dataclass(frozen=True)
class Choice:
    """A rank's device, with the versions of what drives it."""

    name: str
    gpu: run.Gpu | None = None
    libraries: tuple[tuple[str, str], ...] = ()


class _NoGpuError(Exception):
    """The rank has no GPU, as opposed to one that does not work. The message says how that shows."""


def choose(requested: str, local_rank: int) -> Choice:
    """Resolve `--device`. A GPU becomes this process's current one."""
    if requested in ("cpu", "emulated"):
        return Choice(requested)
    try:
        return _claim_gpu(local_rank)
    except _NoGpuError as error:
        if requested == "auto":
            return Choice("emulated")
        raise InputError(
            f"--device cuda needs a GPU, and {error}. Ask the launcher for one, {_ALTERNATIVE}."
        ) from error


def kernels_for(device: str, settings: run.Settings) -> str:
    """Resolve `--kernels`."""
    usual_fields = (settings.precision, settings.layout) == ("float64", "points")
    if (device, settings.kernels) == ("emulated", "stencil"):
        raise InputError("The emulated device holds no fields to run --kernels stencil on. Use --device cpu.")
    if settings.kernels == "stencil" and not usual_fields:
        raise InputError(
            "The stencils work on float64 fields with points fastest. Another --precision or --layout changes the "
            "exchange alone, and needs --kernels timed."
        )
    if settings.kernels:
        return settings.kernels
    return "stencil" if device != "emulated" and usual_fields else "timed"


def create(name: str, plan: base.RankPlan, *, staged: bool) -> base.Device:
    """Allocate a device's memory, and compile what can be compiled."""
    if name == "cuda":
        from haloperf.devices import cuda

        return cuda.CudaDevice(plan, staged=staged)
    if name == "cpu":
        from haloperf.devices import cpu

        return cpu.CpuDevice(plan)
    return emulated.EmulatedDevice(plan, staged=staged)


def has_gpu_files() -> bool:
    """Tell whether this machine seems to have a GPU, without touching it."""
    all_are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not all_are_hidden and any(Path("/dev").glob("nvidia[0-9]*"))


def describe_gpu(index: int) -> run.Gpu:
    """Name a visible GPU."""
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(index)
    bus = cupy.cuda.runtime.deviceGetPCIBusId(index)
    return run.Gpu(name=properties["name"].decode(), uuid=properties["uuid"][:16].hex(), pci_bus_id=bus)


def _claim_gpu(local_rank: int) -> Choice:
    """Make the next of the visible GPUs the current one, and prove that kernels run on it."""
    if "CUPY_CACHE_DIR" not in os.environ:  # CuPy reads it on import, and fails in a read-only home.
        os.environ["CUPY_CACHE_DIR"] = str(cache.folder("cupy"))
    try:
        import cupy
    except ImportError as error:
        if has_gpu_files():
            raise InputError(
                f"There is a GPU, but CuPy does not load ({error}). {_INSTALL}, {_ALTERNATIVE}."
            ) from error
        raise _NoGpuError("there is neither a visible GPU nor a working CuPy") from error

    runtime = cupy.cuda.runtime
    try:
        index = local_rank % runtime.getDeviceCount()
        cupy.cuda.Device(index).use()
        gpu = describe_gpu(index)
        libraries = (
            ("cupy", cupy.__version__),
            ("CUDA driver", _cuda_version(runtime.driverGetVersion())),
            ("CUDA runtime", _cuda_version(runtime.runtimeGetVersion())),
        )
        from haloperf.devices import cuda_kernels

        # These find a missing NVRTC or an unsupported GPU before any long work.
        # CuPy's own kernels need headers too.
        cuda_kernels.hold(0.0)()
        cupy.add(cupy.zeros(2), cupy.zeros(2), out=cupy.zeros(2))
        runtime.deviceSynchronize()
    except Exception as error:  # CuPy's loader, compiler, driver and runtime errors share no narrower base.
        if getattr(error, "status", None) == _NO_DEVICE or not (has_gpu_files() or runtime.driverGetVersion()):
            raise _NoGpuError("CuPy sees none") from error
        raise InputError(f"There is a GPU, but it cannot be used ({error}). {_INSTALL}, {_ALTERNATIVE}.") from error
    return Choice("cuda", gpu, libraries)


def _cuda_version(number: int) -> str:
    """Spell a version as CUDA encodes it: 12040 is 12.4."""
    return f"{number // 1000}.{number % 1000 // 10}"
