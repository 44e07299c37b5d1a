"""Costs on another partition, on partitions that are small enough to work through by hand. Times are microseconds."""

import msgspec
import numpy as np
import pytest

from haloperf.attribution.runs import step_series
from haloperf.prediction import injection, resizing
from haloperf.results import faults, run, run_layout
from haloperf.results.trace import Kind
from tests.support import building, constructed
from tests.support.constructed import US, costs_with, describe, link, store
from tests.support.toy_traces import in_us

# The second exchange sends three times as many bytes as the first.
TWO_SIZES = building.TINY_WORKLOAD.replace(
    '{ program = "short" }', '{ program = "short" }, { exchange = "Y" }'
).replace("[exchanges]", '[exchanges]\nY = { dim = "cell", fields = ["c"] }')


def resizer(folder, costs=constructed.plain_costs, description=None, **changes):
    stored = store(folder, costs, description=description or describe(mode="real"), **changes)
    return resizing.Resizer(step_series.take(stored.source("real")).model, stored.description)


def placement(ranks, owned=160, points=20, links=None, nodes=None):
    """Every rank receives `points` from each of the others. The measured ranks own 160, and receive 20 from one."""

    def share(rank):
        receives = {other: points for other in range(min(ranks, 5)) if other != rank}
        held = run.HeldPoints(level_ends=(owned, owned, owned + sum(receives.values())), receives=receives)
        return dict.fromkeys(constructed.DIMS, held)

    nodes = np.zeros(ranks, int) if nodes is None else np.array(nodes)
    return run_layout.Placement([share(rank) for rank in range(ranks)], nodes, links or {"within-node": link(0)})


def first_us(schedule, kind, name=None):
    """Return the cost on each rank of the first row of a kind, in the first step."""
    chosen = schedule.of_kind(kind) & schedule.named([name] if name else schedule.layout.names)
    return in_us(schedule.costs_s(chosen)[0, : schedule.layout.ranks])


def test_kernels_follow_the_points_and_the_host_stays(tmp_path):
    by_rank = costs_with(long=lambda rank, step: (100 + 10 * rank, 1000 + 400 * rank))
    steps = resizer(tmp_path, by_rank).resized(placement(3, owned=40), []).steps
    assert first_us(steps, Kind.PROGRAM) == [250, 350, 250]
    assert first_us(steps, Kind.LAUNCH) == [100, 110, 100]


def test_a_post_follows_the_neighbours(tmp_path):
    steps = resizer(tmp_path, costs_with(post=(10, 0))).resized(placement(4), []).steps
    assert first_us(steps, Kind.POST) == [30] * 4


def test_with_one_size_of_message_a_pack_follows_the_bytes(tmp_path):
    steps = resizer(tmp_path, costs_with(pack=(5, 40), unpack=(3, 60))).resized(placement(3, points=5), []).steps
    kinds = (Kind.PACK_CALL, Kind.PACK, Kind.UNPACK_CALL, Kind.UNPACK)
    assert [first_us(steps, kind)[0] for kind in kinds] == [5, 20, 3, 30]


def test_two_sizes_of_message_show_which_part_of_a_cost_is_fixed(tmp_path):
    description = describe(mode="real", text=TWO_SIZES)
    exchanges = {"X": run.ExchangeSummary("cell", 64), "Y": run.ExchangeSummary("cell", 192)}
    by_size = {
        ("pack", "X"): (0, 30 + 10),
        ("pack", "Y"): (0, 30 + 30),
        ("wait", "X"): (50 + 20, 0),
        ("wait", "Y"): (50 + 60, 0),
    }

    def costs(event, rank, step):
        return by_size.get((event.kind, event.name)) or constructed.plain_costs(event, rank, step)

    links = {"within-node": link(0, 10)}
    steps = (
        resizer(tmp_path, costs, description, exchanges=exchanges, links=links)
        .resized(placement(2, 160, 10, links), [])
        .steps
    )
    assert [first_us(steps, Kind.PACK, name)[0] for name in "XY"] == [30 + 5, 30 + 15]
    assert [first_us(steps, Kind.WAIT, name)[0] for name in "XY"] == [50 + 10, 50 + 30]


@pytest.mark.parametrize(
    ("sizes", "costs_s", "line"),
    [
        ([1, 2, 3], [7, 9, 11], (5, 2)),
        ([1, 2, 3], [0.6, 0.7, 0.8], (0.5, 0.1)),
        ([1, 2, 3], [1, 4, 7], (0, 1)),  # A fixed part below zero is noise.
        ([1, 2, 3], [9, 8, 7], (1, 0)),  # So is a cost that falls with the size.
        ([91, 109], [7, 8], (3, 4)),  # These sizes are too alike.
        ([89, 111], [189, 211], (100, 1)),
        ([], [], (3, 4)),
    ],
)
def test_a_line_is_fitted_only_if_the_sizes_can_show_it(sizes, costs_s, line):
    otherwise = resizing.Line(3, 4)
    assert resizing.fitted_line(np.array(sizes, float), np.array(costs_s, float), otherwise) == pytest.approx(line)


def test_a_flight_grows_with_the_bytes(tmp_path):
    text = building.TINY_WORKLOAD.replace(
        '{ exchange = "X" }, { program = "short" }', '{ start = "X" }, { program = "short" }, { finish = "X" }'
    )
    links = {"within-node": link(10, 100)}
    measured = resizer(tmp_path, description=describe(mode="real", text=text), links=links)
    steps = measured.resized(placement(2, points=30, links=links), []).steps
    assert [first_us(steps, kind)[0] for kind in (Kind.LATENCY, Kind.FLIGHT, Kind.WAIT)] == [10, 150, 0]


@pytest.mark.parametrize("supplied", [[], ["between-nodes"]])
def test_a_slower_link_does_not_multiply_a_ranks_own_time_in_a_wait(tmp_path, supplied):
    """The run's waits took 20 us more than the bare link needs."""
    measured = resizer(tmp_path, costs_with(wait=(5 + 10 + 20, 0)), links={"within-node": link(5, 10)})
    links = {"within-node": link(5, 10), "between-nodes": link(70, 200)}
    steps = measured.resized(placement(3, links=links, nodes=[0, 0, 1]), supplied).steps
    assert first_us(steps, Kind.LATENCY) == [70] * 3
    assert first_us(steps, Kind.WAIT) == [20 + 10 + 200, 20 + 10 + 200, 20 + 2 * 200]


def test_the_queue_for_a_slow_link_is_gone_once_the_ranks_share_a_node(tmp_path):
    """The two ranks were on two nodes, and their messages took turns on the link."""
    plain = describe(mode="real")
    ranks = tuple(msgspec.structs.replace(rank, host=host) for rank, host in zip(plain.ranks, "ab", strict=True))
    links = {"within-node": link(5, 10), "between-nodes": link(5, 1000)}
    measured = resizer(tmp_path, costs_with(wait=(5 + 2 * 1000 + 20, 0)), links=links, ranks=ranks)
    assert first_us(measured.resized(placement(2, links=links), []).steps, Kind.WAIT) == [2 * 10 + 20] * 2


def test_with_one_size_of_message_only_the_links_part_of_a_wait_follows_the_bytes(tmp_path):
    links = {"within-node": link(5, 10)}
    measured = resizer(tmp_path, costs_with(wait=(5 + 10 + 20, 0)), links=links)
    assert first_us(measured.resized(placement(5, links=links), []).steps, Kind.WAIT) == [20 + 4 * 10] * 5


def test_a_cost_stays_if_the_measured_link_says_nothing_of_bytes(tmp_path):
    steps = resizer(tmp_path, costs_with(wait=(30, 0))).resized(placement(4), []).steps
    assert first_us(steps, Kind.WAIT) == [30] * 4


def test_an_allreduce_takes_a_round_for_each_doubling(tmp_path):
    description = describe(mode="real", text=building.REDUCING_WORKLOAD, latency_us=5)
    steps = (
        resizer(tmp_path, costs_with(allreduce=(5 + 20, 0)), description)
        .resized(placement(5, links=description.links), [])
        .steps
    )
    assert (first_us(steps, Kind.LATENCY, "norm")[0], first_us(steps, Kind.COLLECTIVE)[0]) == (3 * 5, 3 * 20)


@pytest.mark.parametrize(("points", "interior_and_rim_us"), [(20, [280, 20]), (40, [240, 40]), (400, [0, 160])])
def test_under_overlap_the_rim_follows_the_halo(tmp_path, points, interior_and_rim_us):
    def costs(event, rank, step):
        return {"interior": (0, 280), "rim": (0, 20)}.get(event.part, (0, 0))

    steps = resizer(tmp_path, costs, describe(mode="real", overlap=True)).resized(placement(2, points=points), []).steps
    assert in_us(steps.costs_s(steps.of_kind(Kind.PROGRAM) & steps.named(["short"]))[0, :4:2]) == interior_and_rim_us


def test_steps_are_drawn_from_the_typical_ones_and_always_alike(tmp_path):
    by_step = costs_with(long=lambda rank, step: (100, 90_000 if step == 4 else 1000 + step))
    measured = resizer(tmp_path, by_step)
    first, second = (measured.resized(placement(3), []).steps for _ in range(2))
    drawn_us = np.array(in_us(first.costs_s(first.of_kind(Kind.PROGRAM) & first.named(["long"]))))
    assert set(drawn_us.ravel()) == {1000 + step for step in range(10) if step != 4}
    assert (drawn_us[:, :3] == drawn_us[:, 3:]).all()  # Both substeps come from the same measured step.
    assert (drawn_us[:, 0] == drawn_us[:, 2]).all()  # So do all ranks.
    assert (first.step_s() == second.step_s()).all()


@pytest.mark.parametrize(("ranks", "step_count"), [(3, 100), (200, 50), (3000, 4)])
def test_many_ranks_get_few_steps(tmp_path, ranks, step_count):
    steps = resizer(tmp_path).resized(placement(ranks), []).steps
    assert (steps.step_count, steps.cycles_per_block) == (step_count, 2)


@pytest.mark.parametrize(
    ("planted", "programs_us"),
    [
        (faults.Faults(compute=2, slow_ranks={1: 1.5}), [2000, 3000, 2000]),
        (faults.Faults(slow_ranks={5: 3, 8: 2, 3: 0.5}), [500, 1000, 3000]),  # Three ranks stand for nine.
    ],
)
def test_a_slow_rank_comes_on_top_of_slower_compute(tmp_path, planted, programs_us):
    steps = resizer(tmp_path).resized(placement(3), []).steps
    assert first_us(injection.injected(steps, planted, np.random.default_rng(0)), Kind.PROGRAM) == programs_us


def test_an_injected_latency_spares_the_allreduces(tmp_path):
    steps = (
        resizer(tmp_path, description=describe(mode="real", text=building.REDUCING_WORKLOAD))
        .resized(placement(2), [])
        .steps
    )
    delayed = injection.injected(steps, faults.Faults(latency_s=50 * US), np.random.default_rng(0))
    assert [first_us(delayed, Kind.LATENCY, name)[0] for name in ("X", "norm")] == [50, 0]
