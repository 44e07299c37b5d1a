"""icon4py's programs are found by their names of 2025 and by today's."""

import json
from pathlib import Path

import pytest

import haloperf
from haloperf.attribution.logs import program_names
from haloperf.workload import loading
from tests.support import launching

LOGS = Path(__file__).parents[1] / "logs"
RENAMED = {
    "compute_derived_horizontal_winds_and_ke_and_contravariant_correction": "compute_diagnostics_from_normal_wind",
    "compute_contravariant_correction_and_advection_in_vertical_momentum_equation": (
        "compute_advection_in_predictor_vertical_momentum"
    ),
    "compute_advection_in_vertical_momentum_equation": "compute_advection_in_corrector_vertical_momentum",
    "compute_advection_in_horizontal_momentum_equation": "compute_advection_in_horizontal_momentum",
    "compute_theta_rho_face_values_and_pressure_gradient_and_update_vn": "compute_rho_theta_pgrad_and_update_vn",
    "interpolate_rho_theta_v_to_half_levels_and_compute_pressure_buoyancy_acceleration": (
        "compute_interpolation_and_nonhydro_buoy"
    ),
    "compute_averaged_vn_and_fluxes_and_prepare_tracer_advection": "compute_averaged_vn_and_fluxes",
}
NAMINGS = {"old": {new: old for old, new in RENAMED.items()}, "new": RENAMED}
OLD_BUOYANCY = "interpolate_rho_theta_v_to_half_levels_and_compute_pressure_buoyancy_acceleration"
NEW_BUOYANCY = RENAMED[OLD_BUOYANCY]

each_naming = pytest.mark.parametrize("naming", NAMINGS)
each_workload = pytest.mark.parametrize(
    ("workload", "launches"), [("icon-2025", 115), ("icon-2026", 95), ("icon-2026-global", 74)]
)


def programs_of(workload):
    return loading.parse(loading.read_text(str(workload)), "test").programs


def metrics(folder, workload, naming, kernel_s=1e-4):
    """Write metrics in which each of a workload's programs costs the device `kernel_s`, and the host 50 us."""
    samples = {"compute": [kernel_s] * 3, "total": [kernel_s + 5e-5] * 3}
    names = [NAMINGS[naming].get(name, name) for name in programs_of(workload)]
    (path := folder / f"{naming}.json").write_text(json.dumps({f"{name}[run_gtfn_gpu]": samples for name in names}))
    return path


def fortran_log(folder, *timers):
    """Write ICON's table with further timers, each of which takes 5 ms a step."""
    text = (LOGS / "icon.log").read_text()
    row = next(line for line in text.splitlines(keepends=True) if "nh_hdiff" in line)
    rows = "".join(row.replace("     L nh_hdiff", f" {timer}") for timer in timers)
    (path := folder / "fortran.log").write_text(text.replace(row, row + rows))
    return path


def test_each_built_in_workload_has_the_names_of_its_year():
    old, new = programs_of("icon-2025"), programs_of("icon-2026")
    assert not old.keys() & RENAMED.values()
    assert not new.keys() & RENAMED.keys()
    assert [old[name] for name in RENAMED] == [new[name] for name in RENAMED.values()]


@each_naming
@each_workload
def test_metrics_find_their_workload_under_either_naming(tmp_path, workload, launches, naming):
    found = haloperf.explain(metrics(tmp_path, workload, naming))
    times_s = found["causes"]["compute"]["s"], found["causes"]["python"]["s"]
    assert times_s == pytest.approx((launches * 1e-4, launches * 5e-5))
    assert found["warnings"] == []


@each_naming
@each_workload
def test_calibrate_keeps_the_workloads_names_and_gives_each_its_cost(tmp_path, workload, launches, naming):
    out = tmp_path / "mine.toml"
    found = launching.json_of("calibrate", metrics(tmp_path, workload, naming), "--out", out)
    costs = {name: program.cost["calibrated"] for name, program in programs_of(out).items()}
    assert costs.keys() == programs_of(workload).keys()
    assert {(cost.device_us, cost.host_us) for cost in costs.values()} == {(100, 50)}
    assert sum(one["calls_per_step"] for one in found["distances"]) == launches
    assert sum(one["measured_s"] for one in found["distances"]) == pytest.approx(launches * 1e-4)


def test_programs_of_the_set_up_and_unused_ones_do_not_choose_the_workload(tmp_path):
    path = metrics(tmp_path, "icon-2026-global", "new")
    unused = {f"{name}[run_gtfn_gpu]": {} for name in programs_of("icon-2026")}
    set_up = {f"geometry_{number}[run_gtfn_gpu]": {"compute": [1.0], "total": [2.0]} for number in range(40)}
    path.write_text(json.dumps(unused | set_up | json.loads(path.read_text())))
    found = haloperf.explain(path)
    assert found["causes"]["compute"]["s"] == pytest.approx(74e-4)
    assert found["warnings"] == []


def test_a_users_workload_with_the_old_names_takes_todays_metrics(tmp_path):
    text = loading.read_text("icon-2026")
    for old, new in RENAMED.items():
        text = text.replace(new, old)
    (own := tmp_path / "own.toml").write_text(text)
    out = tmp_path / "mine.toml"
    found = launching.json_of("calibrate", metrics(tmp_path, "icon-2026", "new"), "--workload", own, "--out", out)
    assert [programs_of(out)[name].cost["calibrated"].device_us for name in RENAMED] == [100] * 7
    assert found["warnings"] == []


def test_metrics_from_before_and_after_the_renaming_compare_program_by_program(tmp_path):
    found = haloperf.compare(metrics(tmp_path, "icon-2026", "old"), metrics(tmp_path, "icon-2026", "new", 2e-4))
    assert [row["ratio"] for row in found["timers"]] == pytest.approx([2] * 28)
    row = next(row for row in found["timers"] if row["name"] == OLD_BUOYANCY)
    assert row["candidate_name"] == f"{NEW_BUOYANCY}[run_gtfn_gpu]"
    assert found["causes"]["compute"]["s"] == pytest.approx(95e-4)


@pytest.mark.parametrize(("naming", "shown"), [("old", OLD_BUOYANCY), ("new", NEW_BUOYANCY)])
@pytest.mark.parametrize("timer", [OLD_BUOYANCY, OLD_BUOYANCY[:80], f"{OLD_BUOYANCY}_first", NEW_BUOYANCY])
def test_a_fortran_timer_finds_its_program_under_either_naming(tmp_path, timer, naming, shown):
    programs = [metrics(tmp_path, "icon-2026", naming)]
    found = haloperf.compare(fortran_log(tmp_path, timer), LOGS / "icon_port.log", programs=programs)
    (row,) = [row for row in found["timers"] if row["name"] in (OLD_BUOYANCY, NEW_BUOYANCY)]
    assert row["name"] == shown
    assert (row["baseline_s"], row["candidate_s"]) == pytest.approx((5e-3, 5e-4))


def test_a_cut_name_that_fits_two_programs_finds_neither(tmp_path):
    programs = [metrics(tmp_path, "icon-2025", "new")]
    found = haloperf.compare(fortran_log(tmp_path, "compute_theta_"), LOGS / "icon_port.log", programs=programs)
    assert [row["name"] for row in found["timers"] if row["name"].startswith("compute_")] == ["compute_theta_"]


@pytest.mark.parametrize(
    ("by_name", "like", "expected"),
    [
        ({OLD_BUOYANCY: 1, "mine": 2}, [NEW_BUOYANCY], {NEW_BUOYANCY: 1, "mine": 2}),
        ({NEW_BUOYANCY: 1}, [OLD_BUOYANCY], {OLD_BUOYANCY: 1}),
        ({OLD_BUOYANCY: 1}, [], {OLD_BUOYANCY: 1}),
        ({OLD_BUOYANCY: 1}, [OLD_BUOYANCY, NEW_BUOYANCY], {OLD_BUOYANCY: 1}),
        ({OLD_BUOYANCY: 1, NEW_BUOYANCY: 2}, [NEW_BUOYANCY], {OLD_BUOYANCY: 1, NEW_BUOYANCY: 2}),
    ],
)
def test_a_name_changes_only_where_that_loses_no_program(by_name, like, expected):
    assert program_names.respelled(by_name, like) == expected
