"""Users' programs on real ranks. They run on a fake clock, so each cause has one right value on any machine."""

import tomllib

import pytest
import tomli_w

import haloperf
from tests.support import fake_time, launching

# A step is 20 ms outside regions, 20 ms of work on rank 0 and 80 ms on rank 1, and an exchange of 10 ms.
PROGRAM = """
import itertools, os, time, haloperf
from mpi4py import MPI
from tests.support import fake_time
world = MPI.COMM_WORLD
rank = world.rank
clock = fake_time.for_recording(world)
def swap():
    clock.wait_for_all(world)
    clock.sleep(float(os.environ.get("WIRE_S", 0.01)))
def lose_patience():
    time.monotonic = itertools.count().__next__
exchange = haloperf.wrap_exchange(swap, neighbours={{1 - rank: 800}})
for step in range({steps}):
    haloperf.mark_step()
    clock.sleep(0.02)
    with haloperf.region("work"):
        clock.sleep(0.02 + 0.06 * rank)
    {also}
    exchange()
{end}
"""
CAUSES_MS = {"compute": 50, "imbalance": 30, "python": 20, "communication": 10, "unexplained": 0}
ROUNDING_MS = 1e-3


def program(folder, *, steps=6, also="", end="haloperf.store()"):
    path = folder / "model.py"
    path.write_text(PROGRAM.format(steps=steps, also=also, end=end))
    return path


def launch(folder, mode="real", **options):
    env = {"HALOPERF_OUT": str(folder / "run"), "HALOPERF_MODE": mode, "HALOPERF_TIMEOUT": "120"}
    return launching.python(program(folder, **options), ranks=2, env=env)


def milliseconds(estimates):
    return {name: estimate["s"] * 1e3 for name, estimate in estimates.items()}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    done = launch(folder, "all", steps=43)
    assert (done.returncode, done.stderr.count("wrong by design")) == (0, 1), done.stderr
    return folder / "run"


def test_each_cause_and_mode_is_found(recorded):
    explanation = haloperf.explain(recorded)
    assert milliseconds(explanation["causes"]) == pytest.approx(CAUSES_MS, abs=ROUNDING_MS)
    assert explanation["late_rank"] == 1
    modes_ms = {"none": 100, "sync-only": 100, "handshake": 100, "real": 110}
    assert milliseconds(explanation["modes"]) == pytest.approx(modes_ms, abs=ROUNDING_MS)
    unknown = {remedy["name"] for remedy in explanation["remedies"] if remedy["gain"] is None}
    assert {"half-latency", "twice-bandwidth", "overlap"} <= unknown


def test_every_command_takes_it(recorded, tmp_path):
    assert launching.json_of("compare", recorded, recorded)["verdict"] == "no measurable difference"
    slower = launching.json_of("predict", recorded, "--inject", "latency=50ms")
    assert slower["predictions"][0]["step"]["s"] > slower["measured_step"]["s"]
    launching.assert_fails_once(launching.haloperf("predict", recorded, "--ranks", 8), 2, "Calibrate a workload")
    assert "swap.exch" in launching.haloperf("table", recorded).stdout
    assert launching.haloperf("report", recorded, "--out", tmp_path).returncode == 0
    assert {"imbalance.png", "traffic.png", "trace.json"} <= {path.name for path in tmp_path.iterdir()}


@pytest.fixture(scope="module")
def workload(recorded, tmp_path_factory):
    out = tmp_path_factory.mktemp("workload") / "mine.toml"
    return tomllib.loads(launching.json_of("calibrate", recorded, "--out", out)["toml"])


def test_a_steady_program_gets_no_jitter(workload):
    assert workload["imbalance"].get("jitter", 0) == 0


def test_its_workload_replays_it(workload, tmp_path):
    (tmp_path / "mine.toml").write_text(tomli_w.dumps(workload))
    options = "--workload", tmp_path / "mine.toml", "--grid", "R2B2", "--steps", 3, "--warmup", 1, "--mode", "real"
    launching.stored_run(tmp_path / "replay", *options, ranks=2, patch=fake_time.REPLAY)
    replayed = haloperf.explain(tmp_path / "replay")
    # The replay reads its clock some ten times in a step.
    assert milliseconds(replayed["causes"]) == pytest.approx(CAUSES_MS, abs=20 * fake_time.TICK_S * 1e3)
    assert replayed["late_rank"] == 1


@pytest.mark.slow
def test_a_sweep_launches_it(tmp_path):
    (tmp_path / "sweep.toml").write_text(
        f'command = ["python", "{program(tmp_path)}"]\nrepeats = 2\n[vary]\nmode = ["real"]\n'
        '[vary.env]\nWIRE_S = [0.001, 0.1, "crash"]\n'
    )
    effects = launching.json_of("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "sweep")["effects"]
    verdicts = [(effect["verdict"], effect["cause"]) for effect in effects]
    assert verdicts == [("slower", "communication"), ("fails", None)]
    assert launching.haloperf("report", tmp_path / "sweep", "--out", tmp_path / "report").returncode == 0
    assert (tmp_path / "report/effects.png").exists()


def test_a_region_of_one_rank_has_a_timer_of_that_rank(tmp_path):
    done = launch(tmp_path, also="if rank == 1: haloperf.region('output')(clock.sleep)(0.01)")
    assert "'output' ran on some ranks only" in done.stderr
    row = haloperf.read_timers(tmp_path / "run").set_index("name").loc["output"]
    assert (row["calls"], row["total_min_rank"], row["t_min_s"]) == (3, 1, pytest.approx(0.01))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"also": "if rank == 1: haloperf.wrap_exchange(int, name='lone')()"},
            "rank 0 exchanges 'swap' where rank 1 exchanges 'lone'",
        ),
        ({"also": "if rank == 1: lose_patience(); haloperf.mark_step()"}, "for the others at step mark 3"),
        ({"end": "if rank == 1: haloperf.mark_step()\nhaloperf.store()"}, "at store after 7 step marks, and another"),
        (
            {"end": "if rank == 0: lose_patience(); haloperf.store()"},
            "waited 120 s (HALOPERF_TIMEOUT) for the others at store",
        ),
    ],
)
def test_ranks_that_disagree_get_an_error_and_no_hang(tmp_path, options, message):
    done = launch(tmp_path, **options)
    assert done.returncode
    assert message in done.stderr
    assert not (tmp_path / "run").exists()


def test_the_example_records_itself(tmp_path):
    """This runs on the real clock, so it checks no time."""
    done = launching.python(
        launching.ROOT / "analysis/heat.py", "--steps", 22, "--out", tmp_path, ranks=3, env={"HALOPERF_MODE": "all"}
    )
    assert done.returncode == 0, done.stderr
    assert set(haloperf.explain(tmp_path)["details"]["compute"]) == {"radiate", "diffuse"}


def test_a_split_exchange_claims_nothing_about_latency(tmp_path):
    also = "start, finish = haloperf.wrap_split_exchange(int, swap, name='split'); start(); clock.sleep(0.01); finish()"
    assert launch(tmp_path, also=also).returncode == 0
    explanation = haloperf.explain(tmp_path / "run")
    assert explanation["latency_tolerance"] == []
    assert explanation["details"]["communication"]["hidden_by_overlap"] is None
    assert milliseconds(explanation["causes"])["communication"] == pytest.approx(20, abs=ROUNDING_MS)
    refused = launching.haloperf("predict", tmp_path / "run", "--inject", "latency=1ms")
    launching.assert_fails_once(refused, 2, "two calls")
