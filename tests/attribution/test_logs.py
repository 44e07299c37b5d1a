"""What `explain`, `compare` and `calibrate` make of other profilers' reports."""

from pathlib import Path

import pytest

import haloperf
from haloperf.workload import loading
from tests.support import launching

LOGS = Path(__file__).parents[1] / "logs"


def ranges_ms(found):
    parts = {cause: part for cause, part in found["causes"].items() if part}
    return {
        cause: tuple(round(part[key] * 1e3, 2) for key in ("low_s", "s", "high_s")) for cause, part in parts.items()
    }


def changed(tmp_path, name, *pairs):
    text = (LOGS / name).read_text()
    for old, new in pairs:
        text = text.replace(old, new)
    (path := tmp_path / f"changed-{name}").write_text(text)
    return path


def test_the_rank_that_waits_least_bounds_the_communication():
    found = haloperf.explain(LOGS / "icon.log")
    # exch_data takes 8 to 20 ms a step, and its 23 calls at least 0.2 ms each. It holds nh_solve.exch, which
    # alone is sure to lie in the step: the loop has 2 ms a step outside it.
    assert ranges_ms(found) == {
        "compute": (86, 86, 88), "imbalance": (4, 5.98, 9.4), "communication": (4, 7.98, 8),
        "unexplained": (0, 0.04, 0.04),
    }  # fmt: skip
    assert (found["late_rank"], found["causes"]["python"], found["communication_timers"]) == (1, None, ["exch_data"])


@pytest.mark.parametrize(
    ("log", "communication_ms", "waiting_ms", "late_rank"),
    [
        ("icon_ranks.log", 20, 40, 1),
        ("vernier.txt", 1000, 1000, 1),
        ("petsc.csv", 200, 400, 0),
        ("craypat.txt", 1000, 2000, None),
    ],
)
def test_other_formats_are_split_alike(log, communication_ms, waiting_ms, late_rank):
    found = haloperf.explain(LOGS / log)
    parts = ranges_ms(found)
    assert (parts["communication"][1], parts["imbalance"][1], found["late_rank"]) == (
        communication_ms,
        waiting_ms,
        late_rank,
    )


def test_a_kernel_inside_a_halo_region_is_not_counted_twice():
    parts = ranges_ms(haloperf.explain(LOGS / "kokkos_stack.txt"))
    # The region takes 500 ms, of which the slowest rank's stencil shows 200 to be waiting.
    assert (parts["communication"][1], parts["imbalance"][1]) == (300, 200)


def test_one_file_of_several_ranks_does_not_rule_out_waiting(tmp_path):
    (path := tmp_path / "vernier-output-0").write_text((LOGS / "vernier.txt").read_text().split("Task 2")[0])
    found = haloperf.explain(path, communication="*halo*")
    assert (ranges_ms(found)["imbalance"][2], found["warnings"][0]["kind"]) == (3000, "missing-ranks")


def test_users_name_their_own_communication_timers():
    assert ranges_ms(haloperf.explain(LOGS / "icon.log", communication="*.wait"))["communication"][2] == 5
    with pytest.raises(haloperf.HaloperfError, match="matches no timer"):
        haloperf.explain(LOGS / "icon.log", communication="mpi*")


def test_a_first_call_is_left_out_and_what_is_not_timed_stays_unknown():
    found = haloperf.explain(LOGS / "icon_port.log")
    assert found["step_s"] == pytest.approx((35 - 20.15) / 99)
    assert [warning["kind"] for warning in found["warnings"]] == ["first-call"]
    assert list(ranges_ms(found)) == ["unexplained"]


def test_metrics_give_the_hosts_time_without_first_calls():
    assert ranges_ms(haloperf.explain(LOGS / "gt4py.json")) == {"compute": (9, 9, 9), "python": (2.5, 2.5, 2.5)}


def test_logs_at_two_rank_counts_are_a_scaling_study(tmp_path):
    larger = changed(
        tmp_path, "icon_sct.log", ("= 4", "= 16"), ("20.000    80.000", "10.000    160.00"), ("20.000", "10.000")
    )
    point = haloperf.explain(larger, LOGS / "icon_sct.log")["scaling"][1]
    assert (point["ranks"], point["speedup"], point["strong_efficiency"]) == (16, 2, 0.5)
    assert (point["weak_efficiency"], point["strong_ideal_s"], point["weak_ideal_s"]) == (2, 5, 20)


def test_builds_are_compared_by_t_min_whatever_they_call_a_timer():
    found = haloperf.compare(LOGS / "icon.log", LOGS / "icon_port.log")
    timers = {row["name"]: row for row in found["timers"]}
    assert found["statistic"].startswith("t_min")
    assert (found["ratio"], timers["integrate_nh"]["mean_ratio"]) == pytest.approx((1.5, 1.5))
    assert (timers["nh_hdiff"]["candidate_name"], timers["exch_data"]["ratio"]) == ("nh_hdiff_run", None)


def test_a_timer_that_opens_twice_is_compared_per_step(tmp_path):
    twice = changed(tmp_path, "icon.log", ("200           0.00490s", "400           0.00001s"))
    row = next(row for row in haloperf.compare(LOGS / "icon.log", twice)["timers"] if row["name"] == "nh_hdiff")
    assert (row["ratio"], row["baseline_s"]) == pytest.approx((1, 0.005))


def test_a_name_that_was_cut_finds_its_whole_one(tmp_path):
    (tmp_path / "cut").mkdir()
    whole = changed(tmp_path, "icon.log", ("exch_data.wait", "w" * 90))
    cut = changed(tmp_path / "cut", "icon.log", ("exch_data.wait", "w" * 80))
    assert [row["ratio"] for row in haloperf.compare(cut, whole)["timers"]] == [1] * 7


def test_a_launch_only_total_is_never_subtracted_from_another_runs_compute(tmp_path):
    for metric, mean in (("compute", "4.00000e-04"), ("total", "5.00000e-05")):
        (tmp_path / metric).write_text(f"program {metric} +/-\nadvect[run_dace_gpu_cached_opt] {mean} 1.00000e-06\n")
    parts = ranges_ms(haloperf.explain(tmp_path / "compute", tmp_path / "total"))
    assert (parts["compute"][1], parts["python"][1]) == (0.4, 0.05)
    with pytest.raises(haloperf.HaloperfError, match="different things"):
        haloperf.compare(tmp_path / "compute", tmp_path / "total")


def test_fail_above_works_on_logs():
    arguments = "compare", LOGS / "icon.log", LOGS / "icon_port.log", "--fail-above"
    assert [launching.haloperf(*arguments, limit).returncode for limit in ("40%", "60%")] == [1, 0]


def test_a_calibrated_workload_has_the_timers_time_less_their_exchanges(tmp_path):
    out = tmp_path / "mine.toml"
    found = launching.json_of("calibrate", LOGS / "icon.log", "--out", out)
    replayed = {one["timer"]: one["replayed_s"] for one in found["distances"]}
    assert replayed == pytest.approx({"nh_solve": 0.05, "nh_hdiff": 0.005}, rel=0.02)
    assert loading.parse(out.read_text(), "mine").substeps == 5
    launching.assert_fails_once(launching.haloperf("calibrate", LOGS / "icon.log", "--out", out), 2, "exists")


def test_metrics_of_unknown_programs_become_a_workload(tmp_path):
    launching.json_of("calibrate", LOGS / "gt4py.txt", "--out", tmp_path / "mine.toml")
    programs = loading.parse((tmp_path / "mine.toml").read_text(), "mine").programs
    costs = {name: (p.cost["calibrated"].device_us, p.cost["calibrated"].host_us) for name, p in programs.items()}
    assert costs == {"advect": (400, 100), "damp": (100, 150)}


def test_timers_come_as_a_tidy_frame():
    frame = haloperf.read_timers(LOGS / "icon.log", LOGS / "petsc.log").set_index("name")
    assert frame.loc["nh_solve", "total_avg_s"] == 6
    assert frame["total_avg_s"].isna()["MatMult"]
