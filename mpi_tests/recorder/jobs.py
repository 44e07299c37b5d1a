"""Building and recording the programs of this folder, under each MPI library."""

import dataclasses
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import launching

PROGRAMS = Path(__file__).with_name("programs")
RECORD = (sys.executable, "-m", "haloperf", "record")
_BIN = Path(sys.executable).parent
_BUILT = tempfile.TemporaryDirectory()
# One node, through shared memory and loopback only.
_ENVIRONMENT = {
    "HYDRA_IFACE": "lo", "UCX_TLS": "self,sm", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_osc": "sm,pt2pt", "OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "MPIEXEC_TIMEOUT": "120",
    "PYTHONPATH": str(launching.ROOT),
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Library:
    """The commands of one MPI library, and the file that mpi4py must load for it."""

    mpicc: str
    mpiexec: str
    mpif90: str = ""
    file: str = ""

    @functools.cache  # noqa: B019  # There are only four libraries, and they live as long as the tests.
    def built(self, source, *flags):
        folder = tempfile.mkdtemp(dir=_BUILT.name)
        compiler = (
            (self.mpif90,) if source.endswith(".F90") else (self.mpicc, "-Wall", "-Wextra", "-Werror", "-pthread")
        )
        subprocess.run([*compiler, "-g", "-O1", *flags, PROGRAMS / source, "-o", "program"], cwd=folder, check=True)
        return Path(folder, "program")

    def launch(self, *words, cwd=None, env=None):
        """Run a command on two ranks."""
        variables = {"MPI4PY_LIBMPI": self.file} if self.file else {}
        if self is MPICH:  # mpi4py asks for MPICH's usual file name, which Debian has changed.
            variables["LD_LIBRARY_PATH"] = _with_usual_name(self.file)
        return run(self.mpiexec, "-n", 2, *words, cwd=cwd, env=variables | (env or {}))

    def record(self, out, *command, options=(), env=None):
        done = self.launch(*RECORD, "--out", out, *options, "--", *command, cwd=out.parent, env=env)
        assert done.returncode == 0, done.stderr
        return out


@functools.cache
def _with_usual_name(file):
    folder = tempfile.mkdtemp(dir=_BUILT.name)
    path = subprocess.check_output(["gcc", f"-print-file-name={file}"], text=True).strip()
    Path(folder, "libmpi.so.12").symlink_to(Path(path).resolve())
    return folder


def environment(more=None):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PMI", "OMPI_", "SLURM_"))}
    return inherited | _ENVIRONMENT | (more or {})


def run(*words, cwd=None, env=None, text_in=""):
    options = {"cwd": cwd, "env": environment(env), "input": text_in, "timeout": launching.TIMEOUT_S}
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, errors="replace", **options)


WHEEL = Library(str(_BIN / "mpicc"), str(_BIN / "mpiexec"))
STANDARD_ABI = Library(str(_BIN / "mpicc_abi"), str(_BIN / "mpiexec"))
MPICH = Library("mpicc.mpich", "mpiexec.mpich", "mpif90.mpich", "libmpich.so.12")
OPEN_MPI = Library("mpicc.openmpi", "mpiexec.openmpi", "mpif90.openmpi", "libmpi.so.40")
OF_THE_SYSTEM = [
    pytest.param(MPICH, id="mpich", marks=pytest.mark.system_mpi),
    pytest.param(OPEN_MPI, id="openmpi", marks=pytest.mark.system_mpi),
]
ALL = [pytest.param(WHEEL, id="wheel"), *OF_THE_SYSTEM]


def assert_rank_one_is_late(explained):
    """Rank 1 sleeps 20 ms longer than rank 0. Half of that is imbalance, however busy the machine is."""
    causes_ms = {cause: part["s"] * 1e3 for cause, part in explained["causes"].items() if part}
    assert explained["late_rank"] == 1
    assert causes_ms["imbalance"] > 7 > causes_ms["communication"]
    assert causes_ms["compute"] > 15
    assert abs(causes_ms["unexplained"]) < 3
