"""Planted faults in real jobs. Each is many times this machine's noise, and bounded from below where noise adds."""

import numpy as np
import pytest

from haloperf.results import reading
from tests.support import building, launching

MS = 1e-3
WORKLOAD = building.TINY_WORKLOAD.replace("device_us = 1000", "device_us = 10000")
SPLIT = WORKLOAD.replace(
    '{ program = "long" }, { exchange = "X" }', '{ start = "X" }, { program = "long" }, { finish = "X" }'
)
DEVICES = ["emulated", "cpu", "cuda"]


@pytest.fixture
def run(tmp_path):
    def launch(*inject, device="emulated", text=WORKLOAD, options=("--kernels", "timed", "--mode", "real"), **launch):
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        out.with_suffix(".toml").write_text(text)
        given = (
            "--workload",
            out.with_suffix(".toml"),
            "--grid",
            "R2B1",
            "--levels",
            4,
            "--steps",
            12,
            "--device",
            device,
        )
        faults = (argument for fault in inject for argument in ("--inject", fault))
        launching.stored_run(out, *given, *options, *faults, ranks=2, standin=True, **launch)
        return out

    return launch


def causes(folder):
    explanation = launching.json_of("explain", folder)
    return {cause: part["s"] for cause, part in explanation["causes"].items()}, explanation["late_rank"]


def samples(folder, mode="real"):
    return next(reading.open_run(folder).chunks(mode))


@pytest.mark.parametrize("device", DEVICES)
def test_each_fault_goes_to_its_cause(run, device):
    found, _ = causes(run("host=20ms", "latency=30ms", "compute=2", device=device))
    assert found["compute"] == pytest.approx(41.2 * MS, rel=0.25)
    assert found["python"] == pytest.approx(80 * MS, rel=0.25)
    assert found["communication"] == pytest.approx(60 * MS, rel=0.25)


@pytest.mark.parametrize("device", DEVICES)
def test_a_slow_rank_is_named_and_jitter_is_seeded(run, device):
    folder = run("slow-rank=1:3", "jitter=0.3", device=device)
    found, late_rank = causes(folder)
    assert (late_rank, found["imbalance"]) == (1, pytest.approx(20.6 * MS, rel=0.3))
    assert found["communication"] < found["imbalance"] / 3
    first, again = (samples(f).device_s[0, :, 0] for f in (folder, run("jitter=0.3", device=device)))
    assert np.quantile(abs(first - again), 0.25) < 0.3 * MS < np.median(abs(first - 10 * MS))


def test_bandwidth_delays_the_bytes_and_shows_in_the_link(run):
    folder = run("bandwidth=1MB/s", "compute=0.01", options=("--levels", 40))
    description = reading.open_run(folder).description
    size_bytes = description.ranks[0].shares["cell"].halo * description.exchanges["X"].bytes_per_point
    assert causes(folder)[0]["communication"] == pytest.approx(2 * size_bytes / 1e6, rel=0.25)
    assert np.median(samples(folder, "handshake").host_s[..., 4]) < size_bytes / 1e6 / 4
    link = description.links["within-node"]
    assert link.times_s[-1] == pytest.approx(link.sizes_bytes[-1] / 1e6, rel=0.25)


def test_overlap_hides_an_injected_latency(run):
    explanation = launching.json_of("explain", run("latency=15ms", "compute=3", text=SPLIT))
    assert explanation["causes"]["communication"]["s"] < 10 * MS
    assert explanation["details"]["communication"]["hidden_by_overlap"]["s"] == pytest.approx(30 * MS, rel=0.3)


def test_a_slow_library_and_the_collector_are_found_without_being_told(run):
    slow = """
import gc, time
from haloperf.replay.exchange.requests import PersistentTransfer as Transfer
from haloperf.devices.emulated import EmulatedDevice as Device
wait = Transfer.wait
Transfer.wait = lambda self: (wait(self), time.sleep(0.02))
Device.labelled = lambda self, label, action: (lambda: (gc.collect(0), action())) if label == "long" else action
"""
    explanation = launching.json_of("explain", run(patch=slow))
    assert explanation["causes"]["communication"]["s"] == pytest.approx(40 * MS, rel=0.25)
    assert explanation["details"]["python"]["gc_s"] > 0


def test_a_busy_core_is_named(run):
    hog = """
import atexit, os, subprocess, sys
rank = int(os.environ["PMI_RANK"])
os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
if rank:
    atexit.register(subprocess.Popen([sys.executable, "-c", "for _ in range(10**9): pass"]).kill)
"""
    warnings = launching.json_of("explain", run(patch=hog))["warnings"]
    assert any(w["kind"] == "busy-core" and w["message"].startswith("Rank 1 waited") for w in warnings)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_stretched_stencils_keep_their_values(run, device):
    folders = [
        run(*inject, device=device, options=("--mode", "real")) for inject in ([], ["compute=20"], ["compute=0.5"])
    ]
    plain, slower, faster = (reading.open_run(folder).description.checksum for folder in folders)
    assert (slower, faster) == (plain or "a checksum", None)
    if device == "cpu":
        plain_s, slower_s = (np.median(samples(folder).device_s[..., 0]) for folder in folders[:2])
        assert slower_s > 5 * plain_s
