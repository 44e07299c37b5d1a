"""Speed-up, ideal time and efficiency, on values that are exact in binary."""

import pytest

from haloperf.attribution.speedup import ScalingPoint, TimedSize, scaling_kind, scaling_point


def test_the_baseline_is_its_own_ideal():
    baseline = TimedSize(ranks=4, step_s=0.5, problem_size=100)
    assert scaling_point(baseline, baseline) == ScalingPoint(4, 0.5, load=1, ideal_s=0.5, speedup=1, efficiency=1)


def test_the_same_problem_on_four_times_the_ranks_should_take_a_quarter():
    point = scaling_point(TimedSize(2, 8.0, 1000), TimedSize(8, 4.0, 1000))
    assert point == ScalingPoint(ranks=8, step_s=4, load=0.25, ideal_s=2, speedup=2, efficiency=0.5)


def test_a_problem_that_grows_with_the_ranks_should_take_as_long():
    point = scaling_point(TimedSize(2, 3.0, 1000), TimedSize(8, 4.0, 4000))
    assert point == ScalingPoint(ranks=8, step_s=4, load=1, ideal_s=3, speedup=0.75, efficiency=0.75)


def test_the_ideal_follows_a_ranks_part_of_the_problem():
    point = scaling_point(TimedSize(2, 3.0, 1000), TimedSize(16, 2.0, 4000))
    assert point == ScalingPoint(ranks=16, step_s=2, load=0.5, ideal_s=1.5, speedup=1.5, efficiency=0.75)


def test_problems_of_unknown_size_count_alike_and_efficiency_may_pass_one():
    point = scaling_point(TimedSize(1, 10.0), TimedSize(2, 4.0))
    assert point == ScalingPoint(ranks=2, step_s=4, load=0.5, ideal_s=5, speedup=2.5, efficiency=1.25)


def test_the_baseline_may_have_more_ranks():
    point = scaling_point(TimedSize(8, 1.0), TimedSize(2, 2.0))
    assert point == ScalingPoint(ranks=2, step_s=2, load=4, ideal_s=4, speedup=0.5, efficiency=2)


@pytest.mark.parametrize(
    ("problem_sizes", "kind"),
    [
        ((100, 100, 100), "strong"),
        ((100, 200, 400), "weak"),
        ((100, 182, 440), "weak"),
        ((100, 178, 400), "mixed"),
        ((100, 200, 448), "mixed"),
        ((100, 100, 400), "mixed"),
    ],
)
def test_a_series_is_weak_if_every_load_is_within_a_tenth_of_the_first(problem_sizes, kind):
    series = [TimedSize(ranks, 1.0, size) for ranks, size in zip((1, 2, 4), problem_sizes, strict=True)]
    assert scaling_kind(series) == kind
