"""The `allreduce` entry of a workload: its events, its timers and its rules."""

import pytest

from haloperf.errors import InputError
from haloperf.workload import events, loading
from tests.support import building, launching

WORKLOAD = building.REDUCING_WORKLOAD


def events_of(step):
    return [event for event, _ in events.events_of(step)]


def test_an_allreduce_is_a_sync_and_a_sum_that_the_mode_governs():
    sync, summing = events_of(building.step(WORKLOAD))[1:3]
    assert (sync.kind, sync.name, summing.kind, summing.name) == ("sync", "norm", "allreduce", "norm")
    modes = ("none", "sync-only", "handshake", "real")
    assert [sync.acts(mode, 2) for mode in modes] == [False, True, True, True]
    assert [summing.acts(mode, 2) for mode in modes] == [False, False, True, True]
    assert not summing.acts("real", 1)


@pytest.mark.parametrize(("when", "substeps"), [("all", [0, 1]), ("first", [0]), ("last", [1])])
def test_when_chooses_the_substeps(when, substeps):
    step = building.step(WORKLOAD.replace('allreduce = "norm"', f'allreduce = "norm", when = "{when}"'))
    assert [event.substep for event in events_of(step) if event.kind == "allreduce"] == substeps


def test_the_sum_has_its_own_timers_and_its_sync_counts_as_a_sync():
    step = building.step(WORKLOAD)
    timers = {timer.name: timer for timer in events.timers_of(events_of(step), step.workload)}
    assert (timers["solve.allreduce"].parent, timers["solve.allreduce"].clock) == ("solve", "host")
    assert timers["solve.allreduce.norm"].parent == "solve.allreduce"
    assert timers["solve.allreduce"].calls == timers["solve.allreduce.norm"].calls == ((2,), (11,))
    assert timers["solve.sync"].calls == ((1,), (3,), (10,), (12,))


def test_it_may_run_while_an_exchange_is_in_flight():
    split = '{ start = "X" }, { allreduce = "norm" }, { finish = "X" }'
    step = building.step(WORKLOAD.replace('{ allreduce = "norm" }, { exchange = "X" }', split))
    kinds = [event.kind for event in events_of(step)[1:8]]
    assert kinds == ["sync", "pack", "post", "sync", "allreduce", "wait", "unpack"]


def test_it_changes_no_stencil():
    plain, reducing = (building.plan(building.step(text)) for text in (building.TINY_WORKLOAD, WORKLOAD))
    assert list(reducing.stencils.values()) == list(plain.stencils.values())


def test_only_those_in_a_sequence_belong_to_the_step():
    step = building.step(WORKLOAD + "unused = { values = 4096 }")
    assert {name: allreduce.size_bytes for name, allreduce in step.allreduces().items()} == {"norm": 24}


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("values = 3", "values = 0", r"\[allreduces\.norm\].*>= 1"),
        ("values = 3", "values = 4097", r"\[allreduces\.norm\].*<= 4096"),
        ("values = 3", "values = 1.5", r"\[allreduces\.norm\].*Expected `int`, got `float`"),
        ("values = 3", 'values = 3, op = "max"', r"\[allreduces\.norm\].*unknown field `op`"),
        ('allreduce = "norm"', "allreduce = 3", r"got `int`.*sequence\[1\]\.allreduce"),
        ("values = 3", "", r"\[allreduces\.norm\].*`values`"),
        ('allreduce = "norm"', 'allreduce = "nrm"', r"not defined under \[allreduces\] \(the closest is 'norm'\)"),
        ('allreduce = "norm"', 'allreduce = "X"', r"'X' is not defined under \[allreduces\]"),
        ('allreduce = "norm"', 'allreduce = "norm", program = "long"', "exactly one of .* and allreduce"),
        ("norm", "X", "'X' is the name of both an exchange and an allreduce"),
        ("norm", "long", "'long' is the name of both a program and an allreduce"),
        ("[programs.short]", '[programs.short]\ntimer = "solve.allreduce"', "haloperf's own timer and a timer group"),
    ],
)
def test_a_mistake_is_named(old, new, reason):
    with pytest.raises(InputError, match=rf"mine\.toml.*{reason}"):
        loading.parse(WORKLOAD.replace(old, new), "mine.toml")


def test_a_section_without_allreduces_leaves_their_timers_name_free():
    text = building.TINY_WORKLOAD.replace("[programs.short]", '[programs.short]\ntimer = "solve.allreduce"')
    assert building.step(text).workload.programs["short"].timer == "solve.allreduce"


def test_the_example_solver_sums_twice_in_each_iteration_and_once_before():
    step = building.step(name=str(launching.ROOT / "analysis/solver.toml"))
    assert [event.kind for event in events_of(step)].count("allreduce") == 21


def test_the_manual_quotes_the_example_solver():
    section = (launching.ROOT / "docs/workloads.md").read_text("utf-8").split("## A solver's step")[1]
    quoted = section.split("```toml")[1].split("```")[0]
    example = (launching.ROOT / "analysis/solver.toml").read_text("utf-8")
    for paragraph in quoted.strip().split("\n\n"):
        assert paragraph in example
