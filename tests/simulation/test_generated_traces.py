"""The engine against a tick-by-tick simulation, on programs with uneven neighbours, streams and collectives."""

import dataclasses

import hypothesis
import numpy as np
import pytest

from haloperf.attribution import causes
from haloperf.attribution.runs import breakdown, step_series
from haloperf.results import trace
from haloperf.results.trace import Kind
from haloperf.simulation import idle_times, what_if
from tests.support.toy_strategies import jobs
from tests.support.toy_traces import US


def exactly(expected_s):
    """Costs are kept in single precision, which is a thousand times finer than this."""
    return pytest.approx(expected_s, abs=1e-9)


def free(*kinds):
    return lambda call, cost_us: 0 if call.kind in kinds else cost_us


def with_latency(program, latency_us):
    return dataclasses.replace(program, latency_us=(latency_us, latency_us))


def untied(program):
    return dataclasses.replace(program, messages=[], collectives=[])


@hypothesis.settings(max_examples=200)
@hypothesis.given(jobs())
def test_the_costs_of_a_trace_give_its_steps_again(job):
    series = step_series.take(job.source())
    assert series.by_cause["unexplained"] == exactly(0)
    assert series.model.schedules[0].rank_step_s() == exactly(job.rank_step_s())


@hypothesis.given(jobs(certain=True))
def test_each_cause_is_what_the_program_would_gain_without_it(job):
    at_once = with_latency(job.program, 0)
    compute_s = job.rank_step_s(untied(job.program), free(*trace.COMMUNICATION, *trace.PYTHON))
    tied_s = job.step_s(at_once, free(*trace.COMMUNICATION, *trace.PYTHON))
    with_host_s = job.step_s(at_once, free(*trace.COMMUNICATION))

    series = step_series.take(job.source())
    assert series.device_s == exactly(compute_s)
    assert series.alone_s == exactly(job.rank_step_s(untied(job.program), free(*trace.COMMUNICATION)))
    assert series.by_cause == {
        "compute": exactly(compute_s.mean(axis=1)),
        "imbalance": exactly(tied_s - compute_s.mean(axis=1)),
        "python": exactly(with_host_s - tied_s),
        "communication": exactly(job.step_s() - with_host_s),
        "unexplained": exactly(0),
    }


@hypothesis.settings(max_examples=60)
@hypothesis.given(jobs(certain=True))
def test_a_what_if_on_the_network_is_what_running_it_gives(job):
    schedule, program = job.schedule(), job.program
    latency_us = program.latency_us[0]

    def halved_waits(call, cost_us):
        return cost_us // 2 if call.kind == Kind.WAIT else cost_us

    assert what_if.half_latency(schedule).step_s() == exactly(job.step_s(with_latency(program, latency_us // 2)))
    assert what_if.twice_bandwidth(schedule).step_s() == exactly(job.step_s(changed=halved_waits))
    assert what_if.more_latency(7 * US, in_collectives=True)(schedule).step_s() == exactly(
        job.step_s(with_latency(program, latency_us + 7))
    )
    assert what_if.no_collectives(schedule).step_s() == exactly(
        job.step_s(dataclasses.replace(program, collectives=[]), free(Kind.COLLECTIVE))
    )


@hypothesis.settings(max_examples=40)
@hypothesis.given(jobs(certain=True))
def test_a_slow_rank_is_what_running_it_gives(job):
    def tripled_on_rank_1(call, cost_us):
        return 3 * cost_us if (call.rank, call.kind) == (1, Kind.PROGRAM) else cost_us

    factors = np.repeat([3 if rank == 1 else 1 for rank in range(len(job.program.nodes))], job.copies)
    slowed = what_if.uneven_programs(factors, 0, np.random.default_rng(0))(job.schedule())
    assert slowed.step_s() == exactly(job.step_s(changed=tripled_on_rank_1))


@hypothesis.settings(max_examples=40)
@hypothesis.given(jobs(certain=True))
def test_the_hosts_headroom_is_its_wait_for_its_streams(job):
    waited_us = sum(
        times.begun[cycle, call] - times.start[cycle, call]
        for block in job.times(untied(job.program), free(*trace.COMMUNICATION))
        for times in block
        for cycle, call in times.end
    )
    schedule = job.schedule()
    assert idle_times.of(what_if.alone(schedule)).host_s.sum() * schedule.layout.ranks == exactly(waited_us * US)


@hypothesis.settings(max_examples=40)
@hypothesis.given(jobs())
def test_the_parts_of_communication_add_up_to_the_cause(job):
    series = step_series.take(job.source())
    parts = breakdown.of(series, has_messages=True).communication
    communication_s = series.by_cause["communication"].mean()
    assert sum(part.s for part in parts.exchanges.values()) == exactly(communication_s)
    assert sum(part.s for part in parts.phases.values()) == exactly(communication_s)


@hypothesis.settings(max_examples=40)
@hypothesis.given(jobs())
def test_no_cost_that_is_added_shortens_the_run(job):
    schedule = job.schedule()
    totals_s = causes.ladder(schedule, causes.compute_s(schedule)).sum(axis=0)
    assert (np.diff(totals_s) > -1e-9).all()
