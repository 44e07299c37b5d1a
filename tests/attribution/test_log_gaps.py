"""Where `compare` puts the gap between two logs, and how logs at several sizes scale."""

import json
from pathlib import Path

import pytest

import haloperf
from tests.support import launching, toy_logs

LOGS = Path(__file__).parents[1] / "logs"


def model(solver_s=50, radiation_s=10, output_s=0, exchanges_s=4):
    """Write 100 steps, each with 5 substeps, and every tenth with radiation."""
    step_s = solver_s + radiation_s + 20
    shortest_s = (solver_s + 20) / 100
    return toy_logs.icon(
        ("total", 1, step_s + output_s),
        (".integrate_nh", 100, step_s, (shortest_s, shortest_s + radiation_s / 10)),
        ("..nh_solve", 500, solver_s),
        ("...nh_solve.vimpl", 500, 10),
        ("..radiation", 10, radiation_s),
        ("exch_data", 2000, exchanges_s),
        ("model_init", 1, solver_s / 1000),
    )


@pytest.fixture
def compare(tmp_path):
    def compared(*texts, gate=None):
        paths = [toy_logs.saved(tmp_path, text) for text in texts]
        if gate:
            return launching.haloperf("compare", *paths, "--fail-above", gate)
        found = haloperf.compare(*paths)
        return found | {"by_name": {timer["name"]: timer for timer in found["timers"]}}

    return compared


@pytest.mark.parametrize("pasted", [str, lambda text: "\n".join(" ".join(line.split()) for line in text.split("\n"))])
def test_the_tree_places_the_gap(compare, pasted):
    timers = compare(pasted(model()), pasted(model(solver_s=80)))["by_name"]
    names = "integrate_nh", "nh_solve", "nh_solve.vimpl"
    assert [timers[name]["gap_per_step_s"] for name in names] == pytest.approx([0.3, 0.3, 0])
    assert [timers[name]["self_gap_per_step_s"] for name in names] == pytest.approx([0, 0.3, 0])
    assert [timers[name]["gap_per_step_s"] for name in ("total", "model_init")] == [None, None]


def test_the_verdict_leads_with_the_place(compare):
    first_lines = " ".join(compare(model(), model(solver_s=80), gate="500%").stdout.splitlines()[:2])
    assert "300 ms in nh_solve" in first_lines


def test_a_cost_that_the_shortest_step_lacks_fails_the_gate(compare):
    found = compare(model(), model(radiation_s=50))
    assert (found["ratio"], found["mean_ratio"]) == pytest.approx((1, 1.5))
    assert (found["causes"]["compute"]["s"], found["causes"]["unexplained"]["s"]) == pytest.approx((0.4, 0), abs=1e-3)
    done = compare(model(), model(radiation_s=50), gate="10%")
    assert (done.returncode, "400 ms in radiation" in " ".join(done.stdout.split())) == (1, True)


def test_a_cost_outside_the_step_fails_the_gate(compare):
    assert [compare(model(), model(output_s=output_s), gate="10%").returncode for output_s in (4, 40)] == [0, 1]


def test_the_late_rank_is_named(compare):
    assert compare(model(), model(exchanges_s=(4, 20, 30)))["late_rank"] == 2


def stages(**times_s):
    return {name: (time_s, [("KSPSolve", 4, (time_s,) * 3)]) for name, time_s in times_s.items()}


def test_petscs_stages_are_paired_by_name_and_then_without_their_numbers(compare):
    before, after = stages(flow=40, heat=4, n100=10), stages(mesh=1, heat=4, flow=60, n200=20)
    timers = compare(toy_logs.petsc(before), toy_logs.petsc(after))["timers"]
    ratios = {(timer["parent"], timer["name"]): timer["ratio"] for timer in timers}
    assert [ratios[None, stage] for stage in ("flow", "heat", "n100", "mesh")] == [1.5, 1, 2, None]
    assert [ratios[stage, "KSPSolve"] for stage in ("flow", "heat", "n100", "mesh")] == [1.5, 1, 2, None]


def test_a_study_names_the_stage_that_stops_scaling(tmp_path):
    logs = toy_logs.petsc(stages(read=10, loop=90), ranks=8), toy_logs.petsc(stages(read=400, loop=100), ranks=64)
    parts = haloperf.explain(*(toy_logs.saved(tmp_path, text) for text in logs))["parts"]
    assert [(part["name"], part["weak_efficiency"]) for part in parts] == [("read", 0.025), ("loop", 0.9)]


def test_a_study_counts_threads(tmp_path):
    jobs = {"ranks": 8, "threads": 8}, {"ranks": 32, "threads": 4}
    logs = [
        toy_logs.craypat({"USER": [("solve", time_s, 0)]}, **job) for job, time_s in zip(jobs, (100, 50), strict=True)
    ]
    point = haloperf.explain(*(toy_logs.saved(tmp_path, text) for text in logs))["scaling"][1]
    assert (point["ranks"], point["cores"], point["strong_efficiency"]) == (32, 128, 1)


def metrics(tmp_path, **programs):
    """Write GT4Py's JSON from each program's calls, its kernels' time and its host time. First calls compile."""
    document = {
        f"{name}[run_dace_gpu]": {"compute": [kernel_s] * calls, "total": [9] + [kernel_s + host_s] * (calls - 1)}
        for name, (calls, kernel_s, host_s) in programs.items()
    }
    return toy_logs.saved(tmp_path, json.dumps(document), "json")


def test_programs_are_ranked_by_what_each_loses_in_a_step(tmp_path):
    before = metrics(tmp_path, often=(50, 1e-3, 1e-4), seldom=(10, 1e-3, 1e-4))
    after = metrics(tmp_path, often=(50, 1e-3, 6e-4), seldom=(10, 3e-3, 1e-4))
    ranked = [tuple(program.values()) for program in haloperf.compare(before, after)["programs"]]
    assert [name for name, *_ in ranked] == ["often", "seldom"]
    assert [gaps_s for _, *gaps_s in ranked] == [pytest.approx([2.5e-3, 0, 2.5e-3]), pytest.approx([2e-3, 2e-3, 0])]


def test_a_program_of_the_set_up_is_not_taken_for_the_step(tmp_path):
    found = haloperf.explain(metrics(tmp_path, fill=(2, 1, 0), advect=(50, 1e-3, 0), damp=(10, 2e-3, 0)))
    assert found["step_s"] == pytest.approx(7e-3)
    assert "fill" in found["warnings"][0]["message"]


def test_a_section_is_set_against_its_own_programs(tmp_path):
    log = toy_logs.saved(tmp_path, toy_logs.icon((".integrate_nh", 10, 1), ("..nh_solve", 50, 0.5), ranks=1))
    programs = metrics(tmp_path, stencils_61_62=(50, 4e-3, 1e-3), apply_diffusion_to_vn=(10, 30e-3, 1e-3))
    found = haloperf.explain(log, programs=programs, step="nh_solve")
    shares = [found["shares"][cause]["share"] for cause in ("compute", "python", "unexplained")]
    assert shares == pytest.approx([0.4, 0.1, 0.5])
    assert [doubt["s"] for doubt in found["doubts"]] == pytest.approx([5e-3])
    assert haloperf.explain(programs, step="nh_solve")["step_s"] == pytest.approx(5e-3)
    with pytest.raises(haloperf.HaloperfError, match="which GT4Py programs run in physics"):
        haloperf.explain(programs, step="physics")


def test_bencher_gets_no_time_of_compiling(tmp_path):
    def exported(path):
        done = launching.haloperf("table", path, "--format", "bencher")
        return {name: measure["latency"]["value"] for name, measure in json.loads(done.stdout).items()}

    log = toy_logs.icon(("integrate_nh", 101, 40, (0.1, 30)), ranks=1)
    assert exported(toy_logs.saved(tmp_path, log))["integrate_nh"] == pytest.approx(1e8)
    text = "program compute +/- total +/-\na[gpu] 1.00000e-03 1.00000e-05 5.00000e-01 3.00000e+00\n"
    assert exported(toy_logs.saved(tmp_path, text)) == {"a/compute": 1e6}
    assert exported(metrics(tmp_path, once=(1, 1e-3, 0), often=(9, 1e-3, 1e-3))).keys() == {
        "often/compute",
        "often/total",
    }


def said(done):
    return " ".join((done.stdout + done.stderr).split())


def in_process(tmp_path, *texts, suffix="log"):
    paths = [toy_logs.saved(tmp_path, text, suffix) for text in texts]
    return launching.in_process("compare", *paths, "--fail-above", "10%")


@pytest.mark.parametrize(("steps", "status"), [(99, 1), (200, 1), (20, 0)])
def test_a_cost_outside_the_step_counts_unless_a_shorter_run_explains_it(tmp_path, steps, status):
    def loop(steps, output_s):
        return toy_logs.icon(("total", 1, steps + output_s), (".integrate_nh", steps, steps))

    assert in_process(tmp_path, loop(100, 5), loop(steps, steps / 4)).returncode == status


def table(steps=100, step_s=0.5, output_s=1):
    return (
        "name,parent,ranks,calls_per_rank,total_avg_s,t_min_s\n"
        f"advance,,4,{steps},{steps * step_s},0.4\nsolve,advance,4,{steps},{steps * (step_s - 0.1)},0.3\n"
        f"dump_fields,,4,2,{output_s},0.1\ninit_mesh,,4,1,30,30\n"
    )


def test_a_csvs_other_top_timers_are_named_and_fail_the_gate(tmp_path):
    done = in_process(tmp_path, table(), table(output_s=40), suffix="csv")
    assert done.returncode == 1
    assert "candidate: The verdict leaves out 40.0 s beside advance, in dump_fields." in said(done)
    assert "baseline: The verdict" not in said(done)


def test_a_whole_runs_gap_is_placed_by_totals_and_not_by_shortest_calls(tmp_path):
    done = in_process(tmp_path, table(), table(step_s=0.75), suffix="csv")
    assert "25.0 s slower (1.50x, +50.0 %) in advance. The gap lies in these places: 25.0 s in solve." in said(done)
    assert "calls in the baseline" not in said(done)


def test_totals_of_runs_of_unlike_lengths_get_a_warning(compare):
    runs = (toy_logs.gptl(("run", 1, 61), ("advance", steps, 60)) for steps in (300, 200))
    (warning,) = compare(*runs)["warnings"]
    assert "300 calls in the baseline and 200 in the candidate" in warning["message"]
    assert "--step advance" in warning["message"]


def test_a_shorter_run_of_slower_steps_does_not_pass_the_gate(tmp_path):
    runs = [toy_logs.gptl(("run", 1, s + 1), ("advance", steps, s)) for steps, s in ((200, 60), (100, 45))]
    done = in_process(tmp_path, *runs)
    assert (done.returncode, "ran fewer steps" in said(done)) == (2, True)


def test_a_quicker_compilation_does_not_hide_a_slower_step_of_icon4py(tmp_path):
    before = (LOGS / "icon4py.log").read_text()
    after = before.replace(" 2.00000000", " 1.60000000").replace("0.04000000", "0.05000000")
    done = in_process(tmp_path, before, after)
    assert done.returncode == 1
    assert "Without the first step, which compiles, the time loop is 1.23x." in said(done)  # 10.8 s over 8.8 s


def test_sides_without_unexplained_time_have_none_in_their_difference(compare):
    rest = compare(model(exchanges_s=(2, 4, 9)), model(solver_s=80, exchanges_s=(2, 4, 9)))["causes"]["unexplained"]
    assert (rest["low_s"], rest["high_s"]) == pytest.approx((0, 0), abs=1e-4)


def test_a_kernel_in_two_regions_is_one_place(tmp_path):
    def stack(first_s, second_s):
        rows = ("a", "region", first_s), (".axpy", "for", first_s), ("b", "region", second_s)
        return toy_logs.kokkos_stack(first_s + second_s, *rows, (".axpy", "for", second_s))

    assert "places: 8.00 s in axpy." in said(in_process(tmp_path, stack(2, 2), stack(9, 3)))


def test_icon4pys_table_without_a_wall_time_is_not_judged_by_its_first_step(compare):
    before = "\n".join(line.rsplit("|", 2)[0] + "|" for line in (LOGS / "icon4py.log").read_text().splitlines()[1:-3])
    before = f"===== ICON4Py timer report =====\n{before}\n"
    found = compare(before, before.replace("0.04000000", "0.06000000"))
    assert (found["baseline"]["step_s"], found["difference_s"]) == pytest.approx((19.6, 4))
    assert found["loop_ratio"] == pytest.approx(12.4 / 8.4)


def test_the_gap_of_petscs_only_stage_is_placed_in_its_events(tmp_path):
    logs = (toy_logs.petsc({"Main": (5 + s, [("MatMult", 4, (s, s, s))])}) for s in (10, 30))
    assert "places: 20.0 s in MatMult." in said(in_process(tmp_path, *logs))
