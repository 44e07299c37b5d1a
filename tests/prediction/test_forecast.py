"""What a forecast says around its step times: nodes, speed-ups, intervals, the limit and its assumptions."""

import math

import msgspec
import pytest

from haloperf.attribution.runs import explanation
from haloperf.prediction import forecast, predictor
from haloperf.results import compatibility, statistics
from tests.support import building
from tests.support.constructed import US, costs_with, describe, store
from tests.support.predicting import on_real_grid, predict


def test_a_forecast_names_its_run_and_its_question(tmp_path):
    stored = on_real_grid(tmp_path)
    answer = predict(stored, "host=10us")
    assert (answer.source, answer.mode, answer.measured_ranks) == (str(tmp_path), "real", 2)
    assert (answer.inject, answer.modelled) == (("host=10us",), "everything")
    assert (answer.measured_step.s, list(answer.model_check)) == (pytest.approx(3100 * US), ["real"])
    assert (answer.limit, answer.law_checks) == (None, ())
    assert answer.assumptions[1:] == ("The injected faults come on top of any that the run had.",)


def test_without_a_question_the_runs_own_step_and_its_limit_are_given(tmp_path):
    answer = predict(on_real_grid(tmp_path))
    assert [(prediction.ranks, prediction.partition) for prediction in answer.predictions] == [(2, "measured")]
    assert (answer.limit.ranks, answer.warnings) == (16, ())


def test_nodes_speed_ups_and_efficiencies(tmp_path):
    predictions = predict(on_real_grid(tmp_path), ranks=[2, 4, 5]).predictions
    assert [prediction.nodes for prediction in predictions] == [1, 2, 3]
    assert (predictions[1].speedup, predictions[1].efficiency) == pytest.approx((3100 / 1800, 3100 / 3600))


def test_the_runs_own_ranks_are_placed_anew_if_asked(tmp_path):
    (prediction,) = predict(on_real_grid(tmp_path), ranks_per_node=1).predictions
    assert (prediction.nodes, prediction.partition, prediction.step.s) == (2, "real", pytest.approx(3100 * US))


def test_a_run_without_messages_leaves_communication_unknown(tmp_path):
    answer = predict(store(tmp_path, description=describe(mode="sync-only")))
    assert (answer.predictions[0].causes_s["communication"], answer.limit) == (None, None)
    assert set(answer.predictions[0].causes_s) == {"compute", "imbalance", "python", "communication", "unexplained"}


def test_the_doublings_end_with_the_first_that_does_not_pay(tmp_path):
    answer = predictor.doublings(explanation.Analysis(compatibility.by_mode([on_real_grid(tmp_path)])))
    assert [prediction.ranks for prediction in answer.predictions] == [2, 4, 8, 16, 32]
    before, last = answer.predictions[-2:]
    assert answer.limit == forecast.Limit(16, before.step.s / last.step.s, "python")


def test_the_doublings_end_at_the_most_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(predictor, "MOST_RANKS", 8)
    assert predict(on_real_grid(tmp_path)).limit == forecast.Limit(ranks=8, next_speedup=None, cause=None)


def predicted(ranks, **causes_s):
    causes_s = {"compute": 0, "imbalance": 0, "python": 0, "communication": None, "unexplained": 0} | causes_s
    step = statistics.Estimate.around(sum(filter(None, causes_s.values())), 0)
    return forecast.Prediction(ranks, 1, "real", step, 1, 1, causes_s)


@pytest.mark.parametrize(
    ("doubled", "limit"),
    [
        ([predicted(2, compute=10)], None),
        ([predicted(2, compute=10), predicted(4, compute=8)], forecast.Limit(4, None, None)),
        (
            [predicted(2, compute=0.6, python=0.4), predicted(4, compute=0.4, python=0.35, communication=0.25)],
            forecast.Limit(2, 1, "communication"),
        ),
        (
            [predicted(2, compute=0.5, python=0.5), predicted(4, compute=0.25, python=0.5, imbalance=0.125)],
            forecast.Limit(2, 8 / 7, "python"),
        ),
    ],
)
def test_the_limit_names_the_cause_that_is_furthest_from_halving(doubled, limit):
    assert predictor.limit_of(doubled) == limit


def test_an_interval_allows_for_another_launch_but_not_for_what_is_injected(tmp_path):
    stored = on_real_grid(tmp_path, costs=costs_with(wait=(100, 0)), latency_us=100)
    # Launches differ by 0.2 % of compute, 10 % of Python and 40 % of communication.
    (delayed,) = predict(stored, "latency=1ms").predictions
    assert delayed.step.margin_s / US == pytest.approx(math.hypot(0.002 * 2600, 0.1 * 500, 0.4 * 200), rel=1e-4)
    (resized,) = predict(stored, "latency=1ms", ranks=[4]).predictions
    assert resized.step.margin_s / US == pytest.approx(math.hypot(0.002 * 1300, 0.1 * 500, 0.4 * 2200), rel=1e-4)


def test_an_interval_allows_for_the_noise_of_stencils(tmp_path):
    (prediction,) = predict(on_real_grid(tmp_path, kernels="stencils", device="cpu")).predictions
    assert prediction.step.margin_s / US == pytest.approx(math.hypot(2600 / 4, 2600 / 16, 0.1 * 500), rel=1e-4)


def test_an_interval_allows_for_the_models_error_and_the_runs_own_interval(tmp_path, monkeypatch):
    stored = on_real_grid(tmp_path)
    plain_s = predict(stored, ranks=[4]).predictions[0].step.margin_s
    check = explanation.Analysis(compatibility.by_mode([stored])).model_check["real"]
    monkeypatch.setattr(explanation.Analysis, "model_check", {"real": msgspec.structs.replace(check, error=-0.02)})
    monkeypatch.setattr(explanation.Analysis, "step", statistics.Estimate.around(3100 * US, 0.03 * 3100 * US))
    expected_s = math.hypot(plain_s, 0.02 * 1800 * US, 0.03 * 1800 * US)
    assert predict(stored, ranks=[4]).predictions[0].step.margin_s == pytest.approx(expected_s, rel=1e-4)


def test_an_interval_allows_for_the_laws_error(tmp_path, monkeypatch):
    stored = on_real_grid(tmp_path, costs=costs_with(wait=(100, 0)), latency_us=100)
    real_s = predict(stored, ranks=[4]).predictions[0].step.margin_s
    monkeypatch.setattr("haloperf.prediction.partitions.MOST_REAL_CELLS", 1)
    monkeypatch.setattr(
        "haloperf.prediction.partitions.Partitioner.law_checks", lambda _: (forecast.LawCheck("a", 2, -0.5),)
    )
    (by_law,) = predict(stored, ranks=[4]).predictions
    assert (by_law.partition, by_law.step.margin_s) == (
        "law",
        pytest.approx(math.hypot(real_s, 0.5 * 200 * US), rel=1e-3),
    )


def test_a_hosts_noise_widens_the_interval_on_more_ranks_and_does_not_lengthen_the_step(tmp_path):
    """In every other step, one of the two ranks launches its long program 400 us later."""
    noisy = costs_with(long=lambda rank, step: (500 if rank == 0 and step % 2 else 100, 1000))
    even = costs_with(long=lambda rank, step: (300 if rank == 0 else 100, 1000))
    with_noise, without = (
        predict(on_real_grid(tmp_path / name, costs=costs, text=building.REDUCING_WORKLOAD), ranks=[32]).predictions[0]
        for name, costs in (("noisy", noisy), ("even", even))
    )
    assert with_noise.step.s == pytest.approx(without.step.s, rel=0.01)
    assert with_noise.step.high_s > without.step.s + 300 * US > without.step.high_s


def test_seeded_jitter_gives_the_same_forecast_twice(tmp_path):
    stored = on_real_grid(tmp_path)
    assert predict(stored, "jitter=0.3") == predict(stored, "jitter=0.3")


def test_the_assumptions_about_allreduces_are_stated(tmp_path):
    answer = predict(on_real_grid(tmp_path, text=building.REDUCING_WORKLOAD), "latency=1us", ranks=[4])
    assert sum("allreduce" in assumption for assumption in answer.assumptions) == 2
