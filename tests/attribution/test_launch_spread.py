"""Intervals from launches, and how often they err on a simulated noisy machine."""

import types

import numpy as np
import pytest
from scipy import stats

from haloperf.attribution.launches import judging, spread
from haloperf.attribution.runs import comparison
from haloperf.results.statistics import Estimate
from tests.support import constructed

QUIET = [100.0, 100.4, 99.7, 100.2, 99.8]


def left_out(old, new):
    launches = spread.Spread.of_steps(old, new)
    return np.flatnonzero(~launches.old_kept).tolist(), np.flatnonzero(~launches.new_kept).tolist()


@pytest.mark.parametrize(("old", "new"), [(QUIET, [103.0, 102.5, 103.9, 103.1, 102.8]), ([100.1], QUIET)])
def test_the_interval_is_students(old, new):
    difference = spread.Spread.of_steps(old, new).difference(old, new, risk=0.05)
    assert (difference.low_s, difference.high_s) == pytest.approx(stats.ttest_ind(new, old).confidence_interval())


def test_a_small_side_that_is_noisier_keeps_its_own_spread():
    new = [98.0, 102.0]
    difference = spread.Spread.of_steps(QUIET, new).difference(QUIET, new, risk=0.05)
    assert difference.margin_s == pytest.approx(stats.t.ppf(0.975, 5) * np.hypot(stats.sem(QUIET), stats.sem(new)))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (QUIET, QUIET, ([], [])),
        (QUIET, [*QUIET[:4], 110], ([], [4])),
        ([120, 121, *QUIET[:3]], [*QUIET[:4], 110], ([0, 1], [4])),
        (QUIET, [*QUIET[:4], 90], ([], [])),  # Nothing speeds a launch up.
        (QUIET, [*QUIET[:2], 120, 120, 120], ([], [])),  # Most launches are what the side costs.
        ([100.0] * 5, [100, 100, 100, 100, 101.5], ([], [])),
        (QUIET, [100, 150], ([], [])),
    ],
)
def test_only_a_minority_of_far_slower_launches_is_left_out(old, new, expected):
    assert left_out(old, new) == expected


def test_slow_launches_that_keep_to_one_side_are_its_cost():
    sometimes_slow = [*QUIET * 2, *[130.0] * 6]
    assert left_out(QUIET * 3, sometimes_slow) == ([], [])
    assert left_out([*QUIET * 2, *[130.0] * 4], sometimes_slow) == ([10, 11, 12, 13], [10, 11, 12, 13, 14, 15])


@pytest.mark.parametrize(
    ("measured", "established", "allowance", "expected"),
    [
        (0.03, 0.03, None, "fails"),
        (0.015, 0.015, None, "passes"),
        (0.04, 0, None, "passes"),
        (0.2, 0, None, "undecided"),
        (0.2, 0.015, None, "undecided"),
        (0.2, 0, 0.3, "passes"),
    ],
)
def test_noise_lets_no_large_slowdown_pass(measured, established, allowance, expected):
    assert judging.outcome(measured, established, 0.02, allowance) == expected


class Machine:
    """Launches of a 100 ms step, whose causes vary independently. One in ten is disturbed by 2 to 30 %."""

    MEANS_S = {"compute": 0.050, "imbalance": 0.005, "python": 0.030, "communication": 0.015, "unexplained": 0.0}
    SHARES = {"compute": 0.2, "imbalance": 0.2, "python": 0.4, "communication": 0.87, "unexplained": 0.05}

    def __init__(self, real, noise):
        """`noise` is the step's relative standard deviation, and `real` lends the launches all but their times."""
        self._real, self._noise_s, self._random = real, noise * 0.1, np.random.default_rng(0)

    def launch(self, slowed=None):
        normal = self._random.normal
        times_s = {cause: normal(mean_s, self.SHARES[cause] * self._noise_s) for cause, mean_s in self.MEANS_S.items()}
        if self._random.random() < 0.1:
            times_s["python"] += self._random.uniform(0.002, 0.03)
        if slowed:
            times_s[slowed] += 0.003
        estimates = {cause: Estimate.around(time_s, 0) for cause, time_s in times_s.items()}
        step = Estimate.around(sum(times_s.values()), 0)
        return types.SimpleNamespace(
            analysis=types.SimpleNamespace(**self._real | {"step": step, "causes": estimates}),
            cause=estimates.get,
            empty_messages=Estimate.around(normal(0.002, 0.3 * self._noise_s), 0),
            source="simulated",
            timer_s=np.zeros((1, 0)),
        )

    def share_called(self, verdicts, tries, slowed=None):
        called = [
            comparison.compare_launches([self.launch() for _ in range(5)], [self.launch(slowed) for _ in range(5)])
            for _ in range(tries)
        ]
        return np.mean([compared.verdict in verdicts for compared in called])


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    stored = constructed.store(tmp_path_factory.mktemp("run"), description=constructed.describe(mode="real"))
    analysis = comparison.launch_of(stored).analysis
    names = "mode", "description", "known", "late_rank", "warnings", "series"
    runs = {"real": types.SimpleNamespace(folder=stored.folder, timers=())}
    return {name: getattr(analysis, name) for name in names} | {"runs": runs}


@pytest.mark.parametrize("noise", [0.01, 0.03])
def test_five_launches_a_side_raise_at_most_one_false_alarm_in_twenty(real, noise):
    assert Machine(real, noise).share_called({"slower", "faster"}, 600) <= 0.05


@pytest.mark.parametrize("slowed", ["compute", "python", "communication"])
def test_five_launches_a_side_find_three_per_cent_nine_times_in_ten(real, slowed):
    assert Machine(real, 0.01).share_called({"slower"}, 200, slowed) >= 0.9
