"""Programs on several ranks, which are recorded one after the other in this process and then stored together.

Each rank's waits are written out in its step, so every cause has one right value.
"""

import dataclasses
import time

import pytest

import haloperf
from haloperf.recording import other_ranks, public, rank_record, storing
from haloperf.system import pauses
from tests.support import launching


@pytest.fixture
def explain(spend, forget, tmp_path, monkeypatch):
    """Return a function that explains `step(rank, number)`. `clock_errors_ms` spoil the alignment of the clocks."""
    monkeypatch.setattr(pauses.CoreWait, "total_s", lambda self: 0.0)

    def explain(step, steps=12, clock_errors_ms=(0, 0)):
        records = []
        for rank, error_ms in enumerate(clock_errors_ms):
            forget()
            began_s = time.perf_counter()
            haloperf.mark_step()
            for number in range(steps):
                step(rank, number)
                haloperf.mark_step()
            record = rank_record.RankRecord.of(public._recorder(), tmp_path / "run")
            records.append(dataclasses.replace(record, wall_ahead_s=error_ms * 1e-3 - began_s))
        return haloperf.explain(storing._store(records, other_ranks.Peers.alone()))

    return explain


@pytest.fixture
def work(spend):
    return lambda ms, name="work": haloperf.region(name)(spend)(ms)


@pytest.fixture
def exchange(spend):
    return lambda ms, senders, name="halo": haloperf.wrap_exchange(spend, name=name, neighbours=senders)(ms)


def causes_ms(explanation):
    parts = explanation["causes"].items()
    return {cause: round(part["s"] * 1e3, 2) for cause, part in parts if part and abs(part["s"]) > 5e-6}


def warnings_of(explanation):
    return " ".join(caveat["message"] for caveat in explanation["warnings"] if caveat["kind"] == "regions")


@pytest.mark.parametrize("is_split", [False, True])
def test_an_exchange_that_a_step_skips_ties_no_ranks_together(explain, work, exchange, spend, is_split):
    """Each rank is slow in one half of the step, which costs nothing unless they exchange between the halves."""

    def step(rank, number):
        work(30 if rank else 10, "first")
        if number % 2 and is_split:
            start, finish = haloperf.wrap_split_exchange(spend, spend, name="extra", neighbours=[1 - rank])
            start(0), finish(2 if rank else 22)
        elif number % 2:
            exchange(2 if rank else 22, [1 - rank], "extra")
        work(10 if rank else 30, "second")
        exchange(1 + 20 * rank * (number % 2), [1 - rank])

    assert causes_ms(explain(step)) == {"compute": 40, "imbalance": 10, "communication": 2}


def test_a_send_that_waits_for_its_receiver_is_imbalance(explain, work, exchange):
    def step(rank, number):
        work(10 if rank else 50)
        exchange(41 if rank else 1, [] if rank else [1], "gather")
        work(50 if rank else 10)
        exchange(1 if rank else 41, [1 - rank])

    assert causes_ms(explain(step)) == {"compute": 60, "imbalance": 40, "communication": 2}


@pytest.fixture
def pipeline(explain, work, exchange):
    """Explain three ranks, each of which works on what the one before has sent."""

    def step(rank, number):
        exchange(0 if number else 10 * rank, [rank - 1] if rank else [], "inflow")
        work(10)

    return explain(step, clock_errors_ms=(0, 0, 0))


def test_a_pipeline_has_the_step_of_one_stage(pipeline):
    assert (causes_ms(pipeline), pipeline["step_s"]) == ({"compute": 10}, pytest.approx(0.01))


@pytest.mark.slow
def test_a_pipeline_has_a_report(pipeline, tmp_path):
    assert launching.haloperf("report", tmp_path / "run", "--out", tmp_path / "report").returncode == 0


def test_a_region_that_only_waits_for_the_last_rank_is_imbalance(explain, work, exchange):
    def step(rank, number):
        work(50 if rank else 10)
        work(1 if rank else 41, "dot product")
        exchange(2, [1 - rank])

    explanation = explain(step)
    assert (causes_ms(explanation), explanation["late_rank"]) == (
        {"compute": 31, "imbalance": 20, "communication": 2},
        1,
    )
    assert "'dot product'" in warnings_of(explanation)
    assert explanation["doubts"] == [{"s": pytest.approx(0.02), "counted_as": "imbalance", "may_be": ["compute"]}]


def test_a_region_that_may_wait_or_work_leaves_the_cause_open(explain, work, exchange):
    def step(rank, number):
        work(50 if rank else 10)
        work(28 if rank else 68, "physics")
        exchange(2, [1 - rank])

    explanation = explain(step)
    assert causes_ms(explanation) == {"compute": 78, "communication": 2}
    assert explanation["shares"]["imbalance"]["high"] == pytest.approx(0.25, abs=1e-4)
    assert "'physics'" in warnings_of(explanation)


def test_without_a_wrapped_exchange_communication_is_unknown(explain, work):
    explanation = explain(lambda rank, number: work(10))
    assert (explanation["causes"]["communication"], explanation["shares"]["compute"]["low"]) == (
        None,
        pytest.approx(0, abs=1e-6),
    )


@pytest.mark.parametrize("error_ms", [-70, 70])
def test_the_causes_hold_if_the_clocks_have_drifted(explain, work, exchange, error_ms):
    def step(rank, number):
        work(30 if rank else 10)
        exchange(3 if rank else 23, [1 - rank])

    assert causes_ms(explain(step, clock_errors_ms=(0, error_ms))) == {
        "compute": 20,
        "imbalance": 10,
        "communication": 3,
    }


@pytest.mark.slow
def test_one_ranks_rare_pause_is_kept_though_the_other_feels_it_a_block_later(explain, work, exchange, spend):
    def step(rank, number):
        work(1)
        exchange(2001 if (rank, number) == (0, 2347) else 1, [1 - rank])
        if (rank, number) == (1, 2346):
            spend(2000)

    assert causes_ms(explain(step, steps=4002)) == {"compute": 1, "python": 0.5, "communication": 1}
