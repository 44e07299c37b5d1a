"""Whole jobs whose workload sums over all ranks."""

import re

import numpy as np
import pytest

import haloperf
from haloperf.results import reading
from tests.support import building, launching

MS = 1e-3
WORKLOAD = building.REDUCING_WORKLOAD
SLOW_KERNEL = WORKLOAD.replace("device_us = 1000", "device_us = 20000")
WITHOUT_EXCHANGES = WORKLOAD.replace('{ exchange = "X" }, ', "")
IN_FLIGHT = WORKLOAD.replace(
    '{ allreduce = "norm" }, { exchange = "X" }', '{ start = "X" }, { allreduce = "norm" }, { finish = "X" }'
)
SYNC, SUM = 1, 2  # The numbers of the first allreduce's events.
SOLVER = launching.ROOT / "analysis/solver.toml"
# Each rank notes what its first check of each allreduce received.
NOTE_SUMS = """import mpi4py
mpi4py.rc.thread_level = "funneled"
from haloperf.replay.allreduce import Allreduce
check = Allreduce.wrong_sum
def check_and_note(self, step):
    problem = check(self, step)
    if step == 0:
        self._receive.tofile(f"{self.name}-{self._comm.rank}.bin")
    return problem
Allreduce.wrong_sum = check_and_note"""


@pytest.fixture
def launch(tmp_path):
    def launch_job(*options, text=WORKLOAD, ranks=2, patch=None):
        (tmp_path / "workload.toml").write_text(text)
        small = "--grid", "R2B1", "--levels", 4, "--steps", 4, "--warmup", 1, "--device", "emulated"
        files = "--workload", tmp_path / "workload.toml", "--out", tmp_path / "run"
        return launching.haloperf(*small, *files, *options, ranks=ranks, standin=True, patch=patch)

    return launch_job


@pytest.fixture
def run(launch, tmp_path):
    def stored_run(*options, **how):
        done = launch(*options, **how)
        assert done.returncode == 0, done.stderr
        return reading.open_run(tmp_path / "run")

    return stored_run


def host_s(stored, mode, rank, event):
    return np.median(np.concatenate([chunk.host_s[rank, :, event] for chunk in stored.chunks(mode)]))


@pytest.mark.slow
def test_the_example_solver_replays_on_two_ranks(tmp_path):
    options = "--workload", SOLVER, *launching.SMALL, "--device", "cpu"
    launching.stored_run(tmp_path / "run", *options, ranks=2, cwd=tmp_path, patch=NOTE_SUMS)

    # Rank r contributes (r + 1) * (1, 2, ...), and every rank gets the sum.
    for rank in range(2):
        assert np.fromfile(tmp_path / f"step_length-{rank}.bin").tolist() == [3]
        assert np.fromfile(tmp_path / f"residual-{rank}.bin").tolist() == [3, 6]

    stored = reading.open_run(tmp_path / "run")
    assert stored.description.halos_checked
    assert stored.description.allreduce_bytes == {"residual": 16, "step_length": 8}
    timers = {timer.name: timer for timer in stored.description.timers}
    expected_calls = {
        "apply_operator": 10,
        "cg_solve.exch": 10,
        "cg_solve.allreduce": 21,
        "cg_solve.allreduce.residual": 11,
        "cg_solve.allreduce.step_length": 10,
    }
    assert {name: len(timers[name].calls) for name in expected_calls} == expected_calls
    calls_s = np.concatenate([chunk.calls_s(timers["cg_solve.allreduce"]) for chunk in stored.chunks("real")], axis=1)
    assert calls_s.shape == (2, 2, 21)  # Ranks, steps and calls.
    assert (calls_s > 0).all()


def test_a_fast_rank_waits_in_the_sum_in_the_modes_that_send(run):
    stored = run("--inject", "slow-rank=1:5", "--sync", "stream", text=SLOW_KERNEL)
    for mode in ("handshake", "real"):
        assert host_s(stored, mode, 0, SUM) > 40 * MS
    for mode in ("none", "sync-only"):
        assert host_s(stored, mode, 0, SUM) < 10 * MS
    # The sync waits for the device although exchanges are stream-ordered.
    assert host_s(stored, "none", 1, SYNC) < 10 * MS
    for mode in ("sync-only", "handshake", "real"):
        assert host_s(stored, mode, 1, SYNC) > 50 * MS

    # That wait is billed to the slow rank's compute, and not to the sum.
    verdict = haloperf.explain(stored.folder)
    assert verdict["late_rank"] == 1
    assert verdict["causes"]["imbalance"]["s"] > 30 * MS > verdict["causes"]["communication"]["s"]


@pytest.mark.slow
def test_the_run_and_its_table_say_what_was_summed(run):
    stored = run(ranks=3)
    assert stored.description.allreduce_bytes == {"norm": 24}
    assert "MPI allreduces between host buffers" in stored.description.measured
    table = launching.haloperf("table", stored.folder).stdout
    # probtest needs the blank at the end of a row.
    assert re.search(rf"^ +L solve\.allreduce +{3 * 4 * 2} .* $", table, re.MULTILINE)


@pytest.mark.parametrize(("ranks", "mode"), [(1, "real"), (2, "sync-only")])
@pytest.mark.slow
def test_a_run_that_sums_nothing_does_not_claim_to(run, ranks, mode):
    assert "allreduce" not in run("--mode", mode, ranks=ranks).description.measured


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (["--device", "cpu", "--transport", "p2p,neighbor,shared"], IN_FLIGHT),
        (["--device", "cuda", "--overlap", "--sync", "stream"], WORKLOAD),
        pytest.param(["--device", "cpu", "--transport", "ghex"], IN_FLIGHT, marks=pytest.mark.ghex),
    ],
    ids=["in flight", "overlap", "ghex"],
)
@pytest.mark.slow
def test_halos_stay_right_on_every_device_and_transport(run, options, text):
    description = run(*options, text=text, ranks=3).description
    assert (description.halos_checked, description.allreduce_bytes) == (True, {"norm": 24})


def test_without_exchanges_the_links_are_measured_and_an_injected_latency_is_idle(run):
    stored = run("--inject", "latency=100ms", "--mode", "handshake", text=WITHOUT_EXCHANGES)
    assert (stored.description.exchanges, list(stored.description.links)) == ({}, ["within-node"])
    assert any("sends no halo message" in warning.message for warning in stored.description.warnings)
    assert host_s(stored, "handshake", 0, SUM) < 50 * MS


def test_a_wrong_sum_fails_the_run_and_stores_nothing(launch, tmp_path):
    maximum = "from mpi4py import MPI\nMPI.SUM = MPI.MAX"
    done = launch(patch=f"import mpi4py\nmpi4py.rc.thread_level = 'funneled'\n{maximum}")
    launching.assert_fails_once(done, 1, "wrong sum before timing: allreduce norm left 3 of 3", "is 2 instead of 3")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_watchdog_names_the_allreduce(launch):
    hang = """import os, time
from haloperf.devices.emulated import EmulatedDevice
if os.environ["PMI_RANK"] == "1":
    EmulatedDevice.synchronize_stream = lambda self: time.sleep(1000)"""
    done = launch("--mode", "real", "--sync", "stream", "--watchdog", 3, patch=hang)
    assert done.returncode != 0
    assert "rank 0 is stuck: over 3 s in allreduce norm, which needs all ranks" in done.stderr
    assert "rank 1 is stuck: over 3 s in the sync before allreduce norm" in done.stderr
