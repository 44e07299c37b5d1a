import collections

import pytest

from haloperf.errors import InputError
from haloperf.workload import events, loading, per_rank
from tests.support import building, launching


def events_of(step):
    return [event for event, _ in events.events_of(step)]


@pytest.mark.parametrize(
    ("name", "cfl", "expected"),
    [
        ("icon-2025", None, (115, 23, 6, 6)),
        ("icon-2025", "strided", (115, 23, 6, 6)),
        ("icon-2025", "device", (115, 23, 6, 0)),
        ("icon-2025", "off", (115, 23, 0, 0)),
        ("icon-2026", None, (95, 24, 6, 0)),
        ("icon-2026-global", None, (74, 26, 6, 0)),
    ],
)
def test_programs_exchanges_reductions_and_read_backs_per_step(name, cfl, expected):
    kinds = collections.Counter(event.kind for event in events_of(building.step(name=name, cfl=cfl)))
    assert (kinds["program"], kinds["wait"], kinds["reduce"], kinds["readback"]) == expected


def test_the_global_step_lacks_the_lateral_boundary_and_ends_with_two_more_exchanges():
    limited, whole = building.step(name="icon-2026"), building.step(name="icon-2026-global", levels=80)
    inner = {name: program for name, program in limited.workload.programs.items() if program.range != "boundary"}
    assert whole.workload.programs == inner
    assert list(whole.operations[:-2]) == [
        op for op in limited.operations if op.action != "program" or op.name in inner
    ]
    assert [(op.action, op.name) for op in whole.operations[-2:]] == [("exchange", "X9"), ("exchange", "X10")]
    assert [8 * whole.values_per_point(whole.exchanges()[name]) for name in ("X9", "X10")] == [1280, 648]


def test_a_substep_of_2026_ends_with_the_boundary_and_then_the_halo():
    names = [op.name for op in building.step(name="icon-2026").operations if op.section == "nh_solve"]
    assert names[-3:] == ["X4", "compute_exner_from_rhotheta", "update_theta_and_exner_in_halo"]


def test_timers_open_as_often_as_icons():
    step = building.step()
    timers = {timer.name: timer for timer in events.timers_of(events_of(step), step.workload)}
    calls = {"integrate_nh": 1, "nh_solve": 5, "nh_solve.exch": 20, "nh_solve.veltend": 6, "nh_hdiff": 1}
    calls |= {f"nh_solve.{group}": 10 for group in ("cellcomp", "edgecomp", "vnupd", "vimpl")} | {"nh_hdiff.exch": 3}
    assert {name: len(timers[name].calls) for name in calls} == calls
    assert timers["stencils_61_62"].parent == "nh_solve.vimpl"
    assert {timers[name].clock for name in step.workload.programs} == {"device"}


def test_a_program_under_two_parents_is_at_the_top_level():
    step = building.step(building.TINY_WORKLOAD + '[[sections]]\ntimer = "other"\nsequence = [{ program = "short" }]')
    parents = {timer.name: timer.parent for timer in events.timers_of(events_of(step), step.workload)}
    assert (parents["short"], parents["long"]) == (None, "solve")


def test_bytes_per_point_are_icons():
    step = building.step(levels=80)
    assert [8 * step.values_per_point(e) for e in step.exchanges().values()] == [1280, 1288, 640, 1928, 1280, 1280, 640]


@pytest.mark.parametrize(("profile", "device_ms"), [("gtfn", 6.3), ("dace", 6.4), ("openacc", 6.2)])
def test_a_middle_substep_has_the_published_device_time(profile, device_ms):
    step = building.step(profile=profile)
    names = [op.name for op in step.operations if (op.action, op.substep) == ("program", 2)]
    total_us = sum(step.workload.programs[name].cost[profile].device_us for name in names)
    assert total_us / 1000 == pytest.approx(device_ms, abs=0.1)


def test_device_cost_scales_with_points_and_levels_and_host_cost_does_not():
    step = building.step(building.TINY_WORKLOAD, levels=12)
    work = per_rank.work_of(step.operations[0], step, building.decomposition(4).subdomain(1).level_ends)
    assert (work.device_s, work.host_s) == pytest.approx((1000e-6 * 80 / 160 * 12 / 4, 100e-6))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("format = 1", "format = 2", "expected 'format = 1', got 2"),
        ("substeps = 2", "substeps = ", "not valid TOML"),
        ("substeps = 2", "substeps = 0", "substeps"),
        ("substeps = 2", "substep = 2", "unknown field `substep`"),
        ("device_us = 300", "device_us = -1", r"programs\.short.*device_us"),
        ("device_us = 300", "device_us = nan", "device_us"),
        ("device_us = 300", "device_us = inf", "device_us"),
        ('program = "long"', 'program = "lung"', "closest is 'long'"),
        ("C2E2C = 2", "E2C = 2", "needs dim = 'edge'"),
        ("C2E2C = 2", "C2X = 2", "expected one of"),
        ('exchange = "X"', 'start = "X"', "has not finished|never finished"),
        ('exchange = "X"', 'finish = "X"', "without having been started"),
        ("substeps = 2", 'half_level_fields = ["A"]', "'A' is not defined"),
        ('["a", "b"]', '["a", "a"]', "twice"),
        ('timer = "solve"', 'timer = "=SUM(A1)"', "starts with a letter"),
        ('timer = "solve"', 'timer = "long"', "both a section and a program"),
        ('mine = "made up"', 'mine = ""\nyours = ""', "no cost for the profile 'yours'"),
    ],
)
def test_a_mistake_is_named(old, new, reason):
    with pytest.raises(InputError, match=rf"mine\.toml.*({reason})"):
        loading.parse(building.TINY_WORKLOAD.replace(old, new), "mine.toml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "w.toml"
    path.write_text(building.TINY_WORKLOAD, "utf-8-sig", newline="\r\n")
    assert loading.read_text(str(path)) == building.TINY_WORKLOAD
    path.write_text(building.TINY_WORKLOAD, "utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        loading.read_text(str(path))


def test_the_example_in_the_manual_is_valid():
    section = (launching.ROOT / "docs/workloads.md").read_text("utf-8").split("## Format")[1]
    text = section.split("```toml")[1].split("```")[0]
    assert len(building.step(text).operations) == 13
