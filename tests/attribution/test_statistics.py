"""Intervals against series with a known mean, and the warnings that samples give."""

import numpy as np
import pytest

from haloperf.report.text import verdict
from haloperf.results import statistics
from tests.support import constructed
from tests.support.constructed import costs_with, explained


@pytest.mark.parametrize(("correlation", "steps"), [(0, 20), (0, 200), (0.5, 50), (0.8, 100), (0.9, 400)])
def test_intervals_cover_the_mean_of_correlated_steps(correlation, steps):
    series = np.random.default_rng(0).normal(size=(steps + 100, 1000))
    for step in range(1, len(series)):
        series[step] += correlation * series[step - 1]
    covered = [
        not statistics.estimate(100 + one).minus(statistics.Estimate.around(100, 0)).exceeds() for one in series[100:].T
    ]
    assert 0.92 <= np.mean(covered) <= 0.99


def test_one_step_has_no_interval():
    assert statistics.estimate(np.array([3.0])) == statistics.Estimate(s=3.0, low_s=None, high_s=None)


def warnings(tmp_path, costs=constructed.plain_costs, blocks=(5,) * 8):
    return {caveat.kind: caveat.message for caveat in explained(tmp_path, costs, blocks=blocks).warnings}


def test_a_steady_run_has_no_warning(tmp_path):
    assert warnings(tmp_path) == {}


def test_drift(tmp_path):
    found = warnings(tmp_path, costs_with(long=lambda rank, step: (100, 1000 + 10 * step)))
    assert "3.29 ms in the first half of the run to 3.69 ms" in found["drift"]


def test_outliers_are_left_out_and_their_cause_is_named(tmp_path):
    found = warnings(tmp_path, costs_with(wait=lambda rank, step: (5000 * (step % 10 == 3), 0)))
    assert (
        "4 slow steps of mode real. The mean of all 40 is 4.10 ms instead of 3.10 ms, mostly from communication"
        in found["outliers"]
    )


def test_too_few_samples(tmp_path):
    assert "has 4 steps" in warnings(tmp_path, blocks=(2, 2))["few-samples"]


def test_modes_within_each_others_noise_have_no_measurable_difference(tmp_path):
    lines = verdict.verdict(explained(tmp_path))
    assert [line.split()[0] for line in lines if line.endswith(": no measurable difference")] == ["handshake", "real"]


def test_chance_names_no_late_rank_among_many(tmp_path):
    random = np.random.default_rng(0)
    costs = costs_with(long=lambda rank, step: (100, random.uniform(500, 1500)))
    assert explained(tmp_path, costs, description=constructed.describe(ranks=300, mode="real")).late_rank is None
