"""Sweep files, the order of launches, and conclusions from constructed runs."""

import logging

import numpy as np
import pytest

from haloperf import documents
from haloperf.attribution.sweeps import explanation
from haloperf.errors import InputError
from haloperf.experiments import failures
from haloperf.experiments.sweep import plan, runner
from haloperf.report.text import sweep as text
from haloperf.results import environment, sweep
from tests.support import constructed


def planned(folder, toml):
    return sweep.StoredSweep(folder, plan.parse(toml, "s.toml")[0])


def concluded(folder, toml, flight_us, **settings):
    """`flight_us` gives a case's message time from its values, or None for a crash. Launches differ by 0.2 %."""
    stored, noise = planned(folder, toml), np.random.default_rng(1)
    for launch in stored.launches():
        values, ranks = stored.plan.values(launch.case), launch.case.setting.ranks
        outcome = sweep.Outcome(status="ok" if flight_us(values) else "crashed", exit_code=0, wall_s=1)
        launch.folder.mkdir(parents=True)
        if outcome.status == "ok":
            costs = constructed.costs_with(wait=(flight_us(values), 0), long=(100, 1000 + noise.normal(0, 3)))
            chosen = {key: value for key, value in values.items() if key in ("gpu_buffers", "grid")}
            description = constructed.describe(ranks, "real", **settings, **chosen)
            seen = {name: value for name, value in launch.case.setting.env.items() if value is not None}
            constructed.store(launch.folder, costs, blocks=(2, 2), description=description, environment=seen)
        (launch.folder / sweep.OUTCOME_FILE).write_text(documents.as_json(outcome))
    return explanation.conclude(stored)


def test_cases_are_the_product_and_false_unsets(tmp_path):
    toml = 'env.A = "x"\nvary.ranks = [2, 4]\nvary.overlap = [false, true]\nvary.env.A = ["0", false]'
    settings = [case.setting for case in planned(tmp_path, toml).plan.cases]
    assert len(settings) == 8
    assert settings[0] == sweep.Setting(ranks=2, env={"A": "0"})
    assert settings[-1] == sweep.Setting(ranks=4, args=("--overlap",), env={"A": None})


@pytest.mark.parametrize(
    ("toml", "phrase"),
    [
        ("repeat = 3", "repeat"),
        ("vary.ranks = 2", "needs one list"),
        ("vary.ranks = [2, 2]", "listed twice"),
        ("vary.env.A = [true]", "ambiguous"),
        ('vary.MPICH_X = ["1"]', r"\[vary.env\]"),
        ('env.MY_TOKEN = "x"', "secret"),
        ('together = ["ranks", "grid"]\nvary.ranks = [1, 4]\nvary.grid = ["R2B4"]', "equally many"),
        ('together = ["ranks", ""]\nvary.ranks = [1, 4]', "together names ''"),
        ('together = [["ranks"], ["ranks"]]\nvary.ranks = [1, 4]', "together names 'ranks' twice"),
        ("".join(f"vary.env.V{n} = [0, 1]\n" for n in range(40)), "limit is 1,000"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, toml, phrase):
    with pytest.raises(InputError, match=phrase):
        planned(tmp_path, toml)


def launched_on_a_fake_clock(stored, monkeypatch, status_of=lambda launch: "ok"):
    """Work through a sweep whose launches take 10 s each, and return those that ran."""
    launched = []

    def fake_launch(sweep_plan, launch, must_stop):
        launched.append(launch)
        launch.folder.mkdir(parents=True)
        return sweep.Outcome(status=status_of(launch), exit_code=0, wall_s=10)

    monkeypatch.setattr(runner, "_launch", fake_launch)
    monkeypatch.setattr(runner.time, "monotonic", lambda: 10 * len(launched))
    runner.work_through(stored, lambda: None)
    return launched


def test_a_budget_goes_to_one_repeat_of_every_case_first(tmp_path, monkeypatch):
    stored = planned(tmp_path, "budget_s = 75\nvary.env.A = [1, 2, 3, 4, 5]")
    launched = launched_on_a_fake_clock(stored, monkeypatch)
    assert [launch.repeat for launch in launched] == [1] * 5 + [2] * 2
    assert [launch.case for launch in launched[:5]] != list(stored.plan.cases)


def test_a_case_that_timed_out_is_not_repeated_even_after_resuming(tmp_path, monkeypatch, caplog):
    def status_of(launch):
        return "timeout" if launch.case.setting.env["A"] == "1" else "ok"

    logger = logging.getLogger("test")
    monkeypatch.setattr(runner, "_log", logger)
    caplog.set_level(logging.INFO, logger.name)
    for repeats in (2, 3):
        stored = planned(tmp_path, f"repeats = {repeats}\nvary.env.A = [1, 2]")
        launched_on_a_fake_clock(stored, monkeypatch, status_of)
    assert caplog.messages == [
        "[1/3] A=1: timeout in 10.0 s, about 20 s left",
        "[2/3] A=2: ok in 10.0 s, about 10 s left",
        "[3/3] A=2: ok in 10.0 s",
        "resuming after 3 of 6 launches",
        "1 of them crashed or timed out; --retry launches those again",
        "[4/4] A=2: ok in 10.0 s",
    ]


def test_an_effect_is_found_with_its_cause_and_a_dummy_has_none(tmp_path):
    toml = 'vary.env.SLOW = ["1", false]\nvary.env.DUMMY = ["1", false]'
    conclusion = concluded(tmp_path, toml, lambda values: 500 if values["SLOW"] == "1" else 100)
    slow, dummy = conclusion.effects
    assert (slow.verdict, slow.cause, dummy.verdict) == ("faster", "communication", "no measurable effect")
    assert slow.change.low_s < conclusion.cases[0].step.s - conclusion.cases[-1].step.s < slow.change.high_s
    assert text.lines(conclusion)[-2:] == ["Recommended:", "  unset SLOW"]


def test_an_effect_that_needs_another_factor_says_which(tmp_path):
    toml = "vary.env.A = [0, 1]\nvary.env.B = [0, 1]"
    effect = concluded(tmp_path, toml, lambda values: 900 if values == {"A": "1", "B": "1"} else 100).effects[0]
    assert (effect.verdict, effect.where) == ("depends", {"B": "1"})


def test_one_launch_per_case_concludes_nothing(tmp_path):
    conclusion = concluded(tmp_path, "repeats = 1\nvary.env.A = [1, 9]", lambda values: 100 * int(values["A"]))
    assert conclusion.effects[0].verdict == "cannot tell"
    assert "Raise repeats" in text.lines(conclusion)[-1]


def test_staged_against_device_buffers_is_said(tmp_path):
    conclusion = concluded(tmp_path, 'vary.gpu_buffers = ["staged", "device"]', lambda values: 100, device="cuda")
    assert any("staged buffers" in caveat.message for caveat in conclusion.warnings)


def test_weak_scaling_bills_its_loss(tmp_path):
    [series] = concluded(tmp_path, "vary.ranks = [2, 4]", lambda values: 100 * int(values["ranks"])).scaling
    few, many = series.points
    assert (series.kind, few.efficiency) == ("weak", 1)
    assert many.efficiency == pytest.approx(few.step.s / many.step.s)
    assert many.loss_s["communication"] == pytest.approx(many.step.s - few.step.s, rel=0.05)


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("MPIDI_CRAY_init: GPU_SUPPORT_ENABLED is requested, but GTL library is not linked", "craype-accel"),
        ("pmijobid missing in fullinit command; unsupported PMI version PMIx", "--mpi=pmi2"),
    ],
)
def test_known_errors_are_explained_even_in_a_long_log(tmp_path, line, meaning):
    (log := tmp_path / "log").write_bytes(f"{line}\n".encode() + b"\xff noise\n" * 500_000 + b"the end\n")
    outcome = failures.outcome(log, 1, 1.0)
    assert meaning in outcome.explanation
    assert outcome.log_tail.endswith("noise\nthe end")


def test_no_secret_is_stored_even_on_request():
    variables = dict.fromkeys(["UCX_TLS", "FI_AUTH_KEY", "SLURM_JWT", "HOME", "MINE", "MY_TOKEN"], "x")
    assert list(environment.recorded(variables | {environment.RECORD: "MINE,MY_TOKEN"})) == ["MINE", "UCX_TLS"]
