"""Finding out from its log why a launch failed."""

import re
from pathlib import Path

from haloperf import units
from haloperf.results import sweep

_READ_BYTES = 1_000_000  # From each end.
_TAIL_LINES = 20
_TAIL_WIDTH = 300
_LONGEST_MESSAGE = 1000
# The first match counts, so causes stand before their consequences.
_KNOWN_ERRORS = {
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
_HALOPERF_ERROR = re.compile(r"haloperf: error: (.*)")
_WRONG_HALO = re.compile(r"haloperf: error: .*wrong halo")
_STUCK = re.compile(r"haloperf: error: rank \d+ is stuck|Timeout \(\d+:\d\d:\d\d")


def outcome(log: Path, exit_code: int | None, wall_s: float) -> sweep.Outcome:
    """Describe a failed launch. If `exit_code` is None, the launch was ended at its timeout."""
    text = read_ends(log)
    lines = [units.printable(line.rstrip())[:_TAIL_WIDTH] for line in text.splitlines() if line.strip()]
    return sweep.Outcome(
        status=_status(text, exit_code),
        exit_code=exit_code,
        wall_s=wall_s,
        explanation=explain_known_error(text) if exit_code is None else explain(text),
        log_tail="\n".join(lines[-_TAIL_LINES:]),
    )


def explain(log_text: str) -> str | None:
    """Explain a failure by a known error in its log, or else by haloperf's own message."""
    if meaning := explain_known_error(log_text):
        return meaning
    message = _HALOPERF_ERROR.search(log_text)
    if message and message[1]:
        return units.printable(message[1])[:_LONGEST_MESSAGE]
    if "Segmentation fault" in log_text:
        return "A rank crashed. With --gpu-buffers device, run 'haloperf doctor'."
    return None


def explain_known_error(log_text: str) -> str | None:
    """Explain an error of MPI, CUDA or Slurm in a log, if it is a known one."""
    for pattern, meaning in _KNOWN_ERRORS.items():
        if re.search(pattern, log_text):
            return meaning
    return None


def read_ends(log: Path) -> str:
    """Read a log. The middle of a huge one is left out."""
    with log.open("rb") as file:
        start = file.read(_READ_BYTES)
        file.seek(max(len(start), log.stat().st_size - _READ_BYTES))
        return (start + file.read(_READ_BYTES)).decode(errors="replace")


def _status(log_text: str, exit_code: int | None) -> sweep.Status:
    if _WRONG_HALO.search(log_text):
        return "wrong-halo"
    if exit_code is None or _STUCK.search(log_text):
        return "timeout"
    return "crashed"
