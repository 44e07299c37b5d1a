"""Runs that hang, are stopped, or lose a rank or their disk."""

import signal

import psutil
import pytest

from tests.support import launching
from tests.support.launching import SMALL, assert_fails_once, haloperf

EMULATED = (*SMALL, "--device", "emulated")
# The clock of the progress lines runs fast, so that the first line follows the first round of steps.
PROMPT_HALOPERF = """
import runpy, time
time.monotonic = lambda real=time.monotonic: 30 * real()
runpy.run_module("haloperf", run_name="__main__")"""


@pytest.fixture
def long_job(tmp_path):
    """A job that has begun to time, and its ranks."""
    log = tmp_path / "log"
    options = *EMULATED, "--steps", 99999, "--watchdog", 0, "--out", tmp_path / "run"
    with log.open("w") as output:
        job = launching.start("-c", PROMPT_HALOPERF, *options, ranks=2, output=output)
    launching.wait_until(lambda: "s left" in log.read_text(), "progress")
    children = psutil.Process(job.pid).children(recursive=True)
    yield job, [child for child in children if child.name().startswith("python")]
    job.terminate()
    job.wait(30)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stores_the_finished_steps(long_job, tmp_path, number):
    job, _ = long_job
    job.send_signal(number)
    job.wait(60)
    explained = launching.json_of("explain", tmp_path / "run")
    assert 0 < explained["steps"]["real"] < 99999
    assert number.name in {warning["kind"]: warning["message"] for warning in explained["warnings"]}["partial"]


def test_a_killed_rank_leaves_nothing_that_looks_complete(long_job, tmp_path):
    job, ranks = long_job
    ranks[1].kill()
    assert job.wait(60) != 0
    # If rank 0 gets an error from MPI before the launcher kills it, it removes the folder.
    reason = "did not finish" if (tmp_path / "run").exists() else "does not exist"
    assert_fails_once(haloperf("explain", tmp_path / "run"), 2, reason)


@pytest.mark.slow
def test_a_full_disk_leaves_no_run(tmp_path):
    limit = "import resource, signal\nfrom mpi4py import MPI\nsignal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
    limit += "resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))"
    haloperf(*EMULATED, cwd=tmp_path)  # Fills the cache.
    done = haloperf(*EMULATED, "--steps", 20, "--out", tmp_path / "run", ranks=2, patch=limit)
    assert "Is the disk full?" in done.stderr
    assert done.returncode != 0
    assert not (tmp_path / "run/run.json").exists()


@pytest.mark.slow
def test_the_watchdog_names_the_exchange_and_the_ranks(tmp_path):
    hang = """import os, time
from haloperf.devices.emulated import EmulatedDevice
if os.environ["PMI_RANK"] == "1":
    EmulatedDevice.read_back = lambda self: time.sleep(1000)"""
    done = haloperf(*EMULATED, "--mode", "real", "--watchdog", 3, "--out", tmp_path, ranks=2, patch=hang)
    assert done.returncode != 0
    assert "rank 0 is stuck: over 3 s in the wait of exchange X1, receiving from rank 1" in done.stderr
    assert "rank 1 is stuck: over 3 s in readback cfl_max" in done.stderr
    assert not (tmp_path / "run.json").exists()


SHORT_SET_UP = "from haloperf.replay import watchdog\nwatchdog._SET_UP_LIMITS = 1\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "place"),
    [
        ("job.Job.__init__", "the first meeting of all ranks"),
        (
            "preparation._create_device",
            "the allocation of fields and the compilation of kernels, without using its CPU",
        ),
    ],
)
def test_the_watchdog_ends_a_job_that_hangs_in_its_set_up(tmp_path, function, place):
    hang = f"""{SHORT_SET_UP}import os, time
from haloperf.replay import preparation
from haloperf.system import job
if os.environ["PMI_RANK"] == "1":
    {function} = lambda *arguments: time.sleep(1000)"""
    done = haloperf(*EMULATED, "--watchdog", 4, "--out", tmp_path, ranks=2, patch=hang)
    assert done.returncode != 0
    assert f"rank 1 is stuck: over 8 s in {place}." in done.stderr
    assert "MPI_Abort" not in done.stderr  # The thread level does not let the watchdog's thread call MPI.


@pytest.mark.slow
def test_a_disk_that_fills_during_the_run_leaves_the_finished_steps(tmp_path):
    filling = """from haloperf.results import writing
answers = iter([True, True, False])
writing.RunWriter.has_room_for = lambda self, steps: next(answers)"""
    done = haloperf(*EMULATED, "--steps", 8, "--mode", "real", "--out", tmp_path, ranks=2, patch=filling)
    assert done.returncode == 1, done.stderr
    explained = launching.json_of("explain", tmp_path)
    assert explained["steps"] == {"real": 3}
    assert "a full disk" in {warning["kind"]: warning["message"] for warning in explained["warnings"]}["partial"]
