"""Changes to a schedule that the generated traces do not reach. Times are microseconds."""

import numpy as np
import pytest

from haloperf.results.trace import Kind
from haloperf.simulation import what_if
from tests.support.toy_mpi import Call, Collective, Message, Program
from tests.support.toy_traces import US, Job, in_us


def mixed():
    """Ranks 1 and 2 send 100 and 1,000 bytes to rank 0, and then all three sum."""
    wait = Call(0, Kind.WAIT, cost_us=22, name="halo")
    work = [Call(1, Kind.PROGRAM, cost_us=50), Call(2, Kind.PROGRAM, cost_us=10)]
    posts = [Call(rank, Kind.POST, cost_us=8, name="halo") for rank in (1, 2)]
    sums = [Call(rank, Kind.COLLECTIVE, cost_us=6, name="sum") for rank in range(3)]
    messages = [Message(post, wait, wait, size_bytes=size) for post, size in zip(posts, (100, 1000), strict=True)]
    collectives = [Collective([(call, call) for call in sums])]
    return Job(Program([0] * 3, [*work, *posts, wait, *sums], messages, collectives, (4, 4)), copies=2).schedule()


WHOLE_US = 50 + 4 + 22 + 2 * 4 + 6


@pytest.mark.parametrize(
    ("changes", "step_us"),
    [
        ([], WHOLE_US),
        ([what_if.only_communication_named(["sum"])], 50 + 14),
        ([what_if.only_communication_named(["halo"])], 50 + 26),
        ([what_if.only_phases(["call"])], 50 + 8),
        ([what_if.only_phases(["transfer"])], 50 + 26),
        ([what_if.only_phases(["collective"])], 50 + 14),
        ([what_if.ideal_network], 50),
        ([what_if.more_latency(100 * US, in_collectives=False)], WHOLE_US + 100),
        ([what_if.more_latency(100 * US, in_collectives=True)], WHOLE_US + 300),
        ([what_if.more_latency(100 * US, in_collectives=False), what_if.half_latency], WHOLE_US + 50 - 6),
        ([what_if.more_latency(30 * US, in_collectives=False)] * 2, WHOLE_US + 60),
        ([what_if.half_latency] * 2, WHOLE_US - 9),
        ([what_if.limited_bandwidth(1e9)], WHOLE_US),
        ([what_if.limited_bandwidth(1e6)], 10 + 4 + 1000 + 14),  # The early, large message decides.
        ([what_if.limited_bandwidth(1e6), what_if.free_communication], 50),
        ([what_if.limited_bandwidth(1e6), what_if.only_communication_named(["halo"])], 10 + 4 + 1000),
        ([what_if.as_mode("handshake")], 50 + 4 + 14),
        ([what_if.as_mode("sync-only")], 50),
    ],
)
def test_the_step_after_some_changes(changes, step_us):
    assert in_us(mixed().changed(*changes).step_s()) == [step_us]


def test_a_what_if_shares_the_measured_costs_and_leaves_the_schedule_alone():
    schedule = mixed()
    changed = schedule.changed(what_if.half_latency, what_if.balanced, what_if.limited_bandwidth(1e6), what_if.alone)
    assert changed.measured_s is schedule.measured_s
    assert in_us(schedule.step_s()) == [WHOLE_US]


def test_costs_are_read_with_every_change_applied():
    schedule = mixed()
    programs = schedule.of_kind(Kind.PROGRAM)
    first = programs & (schedule.event_column("track") == 2)
    revised = schedule.scaled(programs, 3).lengthened(programs, US).with_costs(first, np.array([[5 * US, 7 * US]]))
    assert in_us(revised.costs_s(programs)) == [[5, 7, 31, 31]]
    assert in_us(revised.scaled(programs, 2).costs_s(programs)) == [[10, 14, 62, 62]]
    assert revised.ranks(programs).tolist() == [2, 3, 4, 5]
    assert in_us(6 * revised.mean_cost_s(programs)) == [74]


def test_balance_averages_the_same_call_over_the_ranks_that_make_it():
    by_rank = [
        [("a", 0, 10), ("a", 0, 100), ("b", 0, 40), ("a", 1, 2)],
        [("b", 0, 60), ("a", 0, 30), ("a", 1, 6)],
        [("a", 0, 50), ("a", 0, 200)],
    ]
    calls = [
        Call(rank, Kind.PROGRAM, step, cost_us, name=name)
        for rank, programs in enumerate(by_rank)
        for name, step, cost_us in programs
    ]
    schedule = what_if.balanced(Job(Program([0] * 3, calls)).schedule())
    assert in_us(schedule.costs_s(schedule.of_kind(Kind.PROGRAM))) == [[30, 150, 50, 4, 50, 30, 4, 30, 150]]


def test_jitter_is_drawn_by_row_then_cycle_of_the_block_then_rank_then_block():
    calls = [Call(0, Kind.PROGRAM, cost_us=100), Call(0, Kind.HOST, cost_us=7), Call(0, Kind.PROGRAM, cost_us=100)]
    schedule = Job(Program([0], calls), blocks=2, cycles_per_block=3, copies=4).schedule()
    uneven = what_if.uneven_programs(np.array([1, 1, 2, 1]), 0.5, np.random.default_rng(3))(schedule)
    draws = np.random.default_rng(3).uniform(-1, 1, (2, 3, 4, 2))
    expected_s = 100 * US * np.array([1, 1, 2, 1]) * (1 + 0.5 * draws.transpose(3, 1, 0, 2))
    assert uneven.costs_s(uneven.of_kind(Kind.PROGRAM)) == pytest.approx(expected_s.reshape(6, 8), rel=1e-5)
    assert in_us(uneven.mean_cost_s(uneven.of_kind(Kind.HOST))) == [7] * 6
