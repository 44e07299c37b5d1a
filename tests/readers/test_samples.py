"""The public sample files: every value that is known of them, and the investigation that they come from."""

import json

import pytest

import haloperf
from haloperf.readers import detection
from tests.support import launching

_FURTHER = ("percent", "samples_avg", "time_ratio", "percent_time", "percent_flop", "mflops")
_FURTHER += ("imb_s", "imb_samples", "imb_percent")
_FURTHER += tuple(f"{metric}_{what}_s" for metric in ("compute", "total") for what in ("mean", "std"))
_KINDS = {"parfor": "for", "parred": "reduce", "parscan": "scan"}


def mismatches(row, wanted):
    """Ranks are merged, so one rank's calls and self time can be checked only where it is the only one."""
    alone = len(row.totals_s) <= 1
    found = {key: row.values.get(key) for key in _FURTHER}
    found |= {key: getattr(row, key) for key in ("parent", "total_min_s", "total_avg_s", "total_max_s")}
    found |= {"stage": row.parent, "total_s": row.totals_s.get(wanted.get("rank"), row.total_sum_s)}
    found |= {"calls": row.calls, "self_s": row.self_avg_s} if alone else {}
    if "kind" in wanted:
        wanted = wanted | {"kind": _KINDS.get(wanted["kind"].lower(), wanted["kind"].lower())}
        found["kind"] = row.kind
    assert wanted.keys() <= found.keys() | {"name", "line", "table", "rank", "thread", "calls", "self_s"}
    close = {
        key: pytest.approx(v, rel=1e-3) if isinstance(v, float) else v for key, v in wanted.items() if key in found
    }
    return {key: (found[key], value) for key, value in close.items() if found[key] != value}


def test_every_known_value_is_read(samples):
    expected = json.loads((samples / "expected.json").read_text())
    wrong, checked = [], 0
    for name, facts in expected.items():
        if "timers" not in facts:
            continue
        reports = detection.read([samples / name])
        events = [row for row in reports[0].timers if row.kind == "event"]
        found = {
            "ranks": max(one.ranks or 0 for one in reports),
            "rows_per_table": [len(one.timers) for one in reports],
            "rows": sum(len(row.totals_s) or 1 for row in events or reports[0].timers),
            "table1_rows": len(reports[0].timers),
            "event_rows": len(events),
            "stages": [row.name for row in reports[0].timers if row.kind == "stage"],
            "total_app_s": pytest.approx(reports[0].wall_s or 0, rel=1e-4),
        }
        wrong += [(name, key, found[key], facts[key]) for key in facts.keys() & found if found[key] != facts[key]]
        for wanted in facts["timers"]:
            spelled = wanted["name"] + f"@{wanted.get('thread')}" * bool(wanted.get("thread"))
            rows = [row for row in reports[wanted.get("table", 0)].timers if row.name == spelled]
            checked += 1
            if not rows or all(mismatches(row, wanted) for row in rows):
                wrong.append((name, spelled, [mismatches(row, wanted) for row in rows]))
    assert not wrong, "\n".join(map(str, wrong))
    assert checked > 100


def compared(samples, baseline, candidate, *programs):
    paths = [samples / "blueline" / f"{name}.txt" for name in (baseline, candidate, *programs)]
    return haloperf.compare(*paths[:2], programs=paths[2:])


@pytest.mark.parametrize(
    ("build", "timer", "ratio"),
    [("gtfn", "integrate_nh", 2.08), ("dace", "integrate_nh", 2.18), ("dace", "nh_solve", 2.70)],
)
def test_the_slowdown_on_four_gpus(samples, build, timer, ratio):
    timers = compared(samples, "ch2_4gpu_openacc_detailed", f"ch2_4gpu_{build}")["timers"]
    assert round(next(row["ratio"] for row in timers if row["name"] == timer), 2) == ratio


@pytest.mark.parametrize("build", ["gtfn", "gtfn_no-reduction"])
def test_flattening_the_reduction_gains_what_removing_it_does(samples, build):
    found = compared(samples, "ch1-medium_1gpu_gtfn_slow-reduction", f"ch1-medium_1gpu_{build}")
    assert round(100 * (1 - found["ratio"])) == 4


def test_host_overhead_does_not_explain_the_whole_gap_on_one_gpu(samples):
    found = compared(samples, "ch1-medium_1gpu_openacc", "ch1-medium_1gpu_gtfn", "ch1-medium_1gpu_gtfn_programs")
    assert (round(found["difference_s"] * 1e3, 1), round(found["ratio"], 2)) == (23.5, 1.29)
    assert found["candidate"]["kernels"]["s"] == pytest.approx(found["baseline"]["kernels"]["s"], rel=0.05)
    host = found["candidate"]["host"]
    assert (round(host["low_s"] * 1e3), round(host["high_s"] * 1e3)) == (15, 17)
    assert found["causes"]["unexplained"]["low_s"] > 0.003


def test_a_first_call_that_spoils_the_mean_is_left_out(samples):
    found = haloperf.explain(samples / "blueline" / "ch1-medium_1gpu_gtfn_slow-reduction.txt")
    step = next(call for call in found["first_calls"] if call["timer"] == "integrate_nh")
    assert (round(step["t_avg_s"], 2), round(step["t_min_s"], 3)) == (1.80, 0.108)
    assert 0.108 < found["step_s"] < 0.14


def test_a_calibrated_workload_replays_the_fortran_solver(samples, tmp_path):
    log, out = samples / "blueline" / "ch1-medium_1gpu_openacc_detailed.txt", tmp_path / "mine.toml"
    distance = launching.json_of("calibrate", log, "--out", out)["distances"][0]
    assert (distance["timer"], distance["replayed_s"] / 5) == ("nh_solve", pytest.approx(6.6e-3, rel=0.05))


@pytest.mark.parametrize(
    ("baseline", "candidate", "gaps_ms"),
    [
        ("ch2_4gpu_openacc_detailed", "ch2_4gpu_dace", (145, 92)),
        ("ch1-medium_1gpu_openacc", "ch1-medium_1gpu_dace", (29, 29)),
    ],
)
def test_the_gap_lies_in_the_solver(samples, baseline, candidate, gaps_ms):
    timers = {row["name"]: row for row in compared(samples, baseline, candidate)["timers"]}
    found_s = timers["integrate_nh"]["gap_per_step_s"], timers["nh_solve"]["self_gap_per_step_s"]
    assert tuple(round(gap_s * 1e3) for gap_s in found_s) == gaps_ms


def test_every_gptl_table_gives_its_known_step(samples):
    for series in json.loads((samples / "gptl/series.json").read_text()).values():
        for known in series["runs"]:
            [report] = detection.read([samples / "gptl" / known["file"]])
            assert "unread-lines" not in [caveat.kind for caveat in report.warnings]
            assert (report.ranks, report.row(series["step"]).t_avg_s) == (
                known["ranks"],
                pytest.approx(known["step_s"], rel=1e-5),
            )
