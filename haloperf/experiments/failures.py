"""What the log of a failed launch says."""

import re
from pathlib import Path

from haloperf import units
from haloperf.results import sweep

_READ_BYTES = 1_000_000  # From each end.
_TAIL_LINES, _TAIL_WIDTH = 20, 300
# The first match counts, so causes stand before their consequences.
_KNOWN = {
    r"cuIpcOpenMemHandle|cudaIpcOpenMemHandle": "A rank could not open its neighbour's GPU buffer by IPC. Slurm's "
    "--gpus-per-task or --gpu-bind may hide the other GPUs: try --gpu-bind=none with a binding wrapper, or IPC off.",
    r"GTL library is not linked": "MPICH_GPU_SUPPORT_ENABLED=1 needs Cray's GPU transport layer. Rebuild mpi4py with "
    "the craype-accel module loaded, or preload libmpi_gtl_cuda.so.",
    r"unsupported PMI version": "The launcher speaks PMIx and this MPICH does not. Use 'srun --mpi=pmi2', or MPICH's "
    "own mpiexec.",
    r"direct launched using .srun|PMI2?_Init.* (fail|return)": "The launcher and the MPI library share no PMI. Choose "
    "another of 'srun --mpi=list' in launcher_args: pmix for Open MPI, pmi2 for MPICH.",
    r"cxil_map: write error": "Slingshot could not map a GPU buffer. Try FI_CXI_SAFE_DEVMEM_COPY_THRESHOLD=0.",
    r"attempt to run as root": "Open MPI refuses root. Add --allow-run-as-root to launcher_args.",
    r"not enough slots|More processors requested than permitted": "There are more ranks than the allocation or the "
    "machine allows.",
    r"DUE TO TIME LIMIT": "Slurm's time limit ended it.",
    r"oom[-_]kill|Out Of Memory": "It ran out of memory.",
}
_OWN_ERROR = re.compile(r"haloperf: error: (.*)")
_STUCK = re.compile(r"haloperf: error: rank \d+ is stuck|Timeout \(\d+:\d\d:\d\d")


def outcome(log: Path, exit_code: int | None, wall_s: float) -> sweep.Outcome:
    """Describe a failed launch. No exit code means that it was ended at the timeout."""
    text = read_ends(log)
    status: sweep.Status = "timeout" if exit_code is None or _STUCK.search(text) else "crashed"
    if re.search("haloperf: error: .*wrong halo", text):
        status = "wrong-halo"
    lines = [units.printable(line.rstrip())[:_TAIL_WIDTH] for line in text.splitlines() if line.strip()]
    return sweep.Outcome(
        status=status,
        exit_code=exit_code,
        wall_s=wall_s,
        explanation=explanation(text) if exit_code is not None else known(text),
        log_tail="\n".join(lines[-_TAIL_LINES:]),
    )


def explanation(text: str) -> str | None:
    """Return the meaning of a known error, or else haloperf's own message."""
    own = _OWN_ERROR.search(text)
    crash = "A rank crashed. With --gpu-buffers device, run 'haloperf doctor'." * ("Segmentation fault" in text)
    return known(text) or (own and units.printable(own[1])[:1000]) or crash or None


def read_ends(log: Path) -> str:
    """Read a log, without the middle of a huge one."""
    with log.open("rb") as file:
        start = file.read(_READ_BYTES)
        file.seek(max(len(start), log.stat().st_size - _READ_BYTES))
        return (start + file.read(_READ_BYTES)).decode(errors="replace")


def known(text: str) -> str | None:
    """Return the meaning of another program's error."""
    return next((meaning for pattern, meaning in _KNOWN.items() if re.search(pattern, text)), None)
