"""Time that a log cannot place is never sure compute, and no second of it counts twice."""

import hypothesis
import pytest
from hypothesis import strategies as st

import haloperf
from tests.support import launching, toy_logs

LOOP = ("total", 1, 100), (".integrate_nh", 200, 100)
EXCHANGES = "exch_data", 4000, (4, 4, 4), (0, 0.01)
SCATTER = "VecScatterEnd", 50, (2, 2, 2)


@pytest.fixture
def explain(tmp_path):
    def explained(text, **options):
        found = haloperf.explain(toy_logs.saved(tmp_path, text), **options)
        shares = {cause: share for cause, share in found["shares"].items() if share}
        assert sum(share["share"] for share in shares.values()) == pytest.approx(1)
        found["%"] = {c: tuple(round(100 * s[key]) for key in ("low", "share", "high")) for c, s in shares.items()}
        found["said"] = " ".join([*found["notes"], *(warning["message"] for warning in found["warnings"])])
        return found

    return explained


def test_the_wait_in_a_barrier_is_imbalance_and_names_the_late_rank(explain):
    found = explain(toy_logs.icon(*LOOP, EXCHANGES, ("mpi_barrier", 1000, (1, 31, 45))))
    assert (found["%"]["imbalance"][1], found["%"]["compute"], found["late_rank"]) == (30, (65, 65, 65), 2)


def test_the_wait_for_a_coupled_model_is_imbalance_of_no_rank_here(explain):
    coupling = ("..coupling", 20, 42), ("...coupling_1stget", 20, (39, 40, 41))
    found = explain(toy_logs.icon(*LOOP, *coupling, EXCHANGES))
    assert (found["%"]["imbalance"][:2], found["%"]["compute"], found["late_rank"]) == ((40, 40), (54, 54, 56), None)
    assert "coupling_1stget takes 40.0 %" in found["said"]


def test_the_oceans_sums_count_and_its_exchanges_count_once(explain):
    solver = (".solve_ab", 10, 70), ("..triv-t glb_sum", 900, (20, 30, 40)), ("..triv-t sync", 900, 3)
    assert explain(toy_logs.icon(LOOP[0], *solver, EXCHANGES))["%"]["compute"] == (66, 66, 66)


def test_output_is_no_compute(explain):
    output = (".wrt_output", 5, 50), ("..wait_for_async_io", 5, 40)
    text = toy_logs.icon(LOOP[0], *output, (".integrate_nh", 200, 50), EXCHANGES)
    assert "only 50.0 % of the time loop" in explain(text)["said"]
    assert "wait_for_async_io takes 40" in explain(text)["said"]
    whole = explain(text, step="total")["%"]
    assert (whole["compute"], whole["imbalance"][1], whole["unexplained"][1]) == ((46, 46, 46), 40, 10)


def test_exchanges_that_may_be_the_set_ups_are_not_sure_to_be_the_steps(explain):
    found = explain(toy_logs.icon(*LOOP, ("exch_data", 4000, (5, 35, 50)), ("model_init", 1, 300)))
    assert (found["%"]["imbalance"], found["%"]["compute"], found["late_rank"]) == ((0, 8, 30), (65, 65, 100), None)
    assert "also run outside integrate_nh" in found["said"]


def test_what_the_tree_puts_in_the_set_up_is_left_out(explain):
    found = explain(toy_logs.icon(*LOOP, ("..exch_data", 400, 4), ("model_init", 1, 300), (".global_sum", 9, 60)))
    assert found["%"]["compute"] == (96, 96, 96)


def test_a_section_has_only_its_own_exchanges(explain):
    solver = ("..nh_solve", 1000, 50), ("...nh_solve.exch", 4000, 5)
    found = explain(toy_logs.icon(*LOOP, *solver, ("exch_data", 9000, 30)), step="nh_solve")
    assert (found["step_s"], found["%"]["compute"], found["%"]["communication"][1]) == (0.05, (90, 90, 90), 10)


def test_the_dycores_exchange_timer_says_nothing_of_the_rest_of_the_step(explain):
    found = explain(toy_logs.icon(*LOOP, ("..nh_solve", 1000, 60), ("...nh_solve.exch", 4000, 5)))
    assert (found["%"]["compute"], found["%"]["communication"]) == ((55, 95, 95), (5, 5, 45))


@pytest.mark.parametrize(("others", "compute"), [(("..nh_solve", 1000, 70), 21), (("..transport", 200, 20), 16)])
def test_a_python_port_has_exchanges_that_icon_does_not_time(explain, others, compute):
    found = explain(toy_logs.icon(*LOOP, others, ("..nh_hdiff_run", 200, 5), EXCHANGES))
    assert found["%"]["compute"][0] <= compute
    assert (found["%"]["compute"][2], found["%"]["communication"][2] >= 79) == (96, True)


def test_a_coupled_jobs_other_table_is_mentioned(explain, tmp_path):
    text = toy_logs.icon(*LOOP, EXCHANGES) + toy_logs.icon(LOOP[0], EXCHANGES, ranks=96, first_rank=4)
    assert "table 2 (ICON; line 10; 96 ranks)" in explain(text)["said"]
    assert not launching.json_of("explain", toy_logs.saved(tmp_path, text), "--table", 1)["warnings"]


def test_the_spread_in_a_reduction_is_waiting_and_nested_events_count_once(explain):
    events = [(name, 9, (2, 32, 60)) for name in ("BuildTwoSided", "BuildTwoSidedF", "VecAssemblyBegin")]
    found = explain(toy_logs.petsc({"Main Stage": (100, [SCATTER, *events])}))["%"]
    assert (found["imbalance"][1], found["compute"][1], found["unexplained"][1]) == (30, 66, 2)
    assert found["imbalance"][2] < 40


def test_uneven_work_shows_waiting_that_no_timer_holds(explain):
    found = explain(toy_logs.petsc({"Main Stage": (100, [SCATTER, ("Chemistry", 9, (10, 50, 90))])}))
    assert found["%"]["imbalance"][2] >= 40
    assert found["%"]["compute"][1] <= 59
    assert "Chemistry" in found["said"]


def test_uneven_work_that_the_exchanges_account_for_raises_no_doubt(explain):
    events = ("VecScatterEnd", 9, (2, 42, 82)), ("Chemistry", 9, (10, 50, 90))
    assert explain(toy_logs.petsc({"Main Stage": (100, events)}))["%"]["unexplained"][1] == 0


def test_log_sync_moves_the_waiting_out_of_the_events(explain):
    stages = {"Main Stage": (100, [SCATTER, ("Chemistry", 9, (10, 50, 90))])}
    found = explain(toy_logs.petsc(stages, before="#   This program was run with logging synchronization.   #"))
    assert found["%"]["imbalance"][1] in (39, 40)
    assert "-log_sync" in found["said"]


@pytest.mark.parametrize(
    ("event", "options", "least"),
    [
        (("PCApply", 9, (60, 60, 60), (0, 0)), "", 38),
        (("PCApply", 9, (60, 60, 60)), "-fieldsplit_1_pc_type hypre", 38),
        (("MatSolve", 9, (60, 60, 60), (1e6, 50)), "", 38),
        (("PCApply", 9, (60, 60, 60)), "-pc_type gamg", 98),
    ],
)
def test_an_external_solver_may_hold_anything(explain, event, options, least):
    found = explain(toy_logs.petsc({"Main Stage": (100, [SCATTER, event])}, after=options))
    assert (found["%"]["compute"][0], found["%"]["compute"][2]) == (least, 98)


@pytest.mark.parametrize(("name", "compute"), [("SFBcastOpEnd", 80), ("SFBcastEnd", 60)])
def test_a_scatter_and_its_star_forest_count_once_where_both_are_logged(explain, name, compute):
    events = [(event, 9, (20, 20, 20)) for event in (name, "VecScatterEnd")]
    assert explain(toy_logs.petsc({"Main Stage": (100, events)}))["%"]["compute"][1] == compute


def test_an_event_is_taken_from_its_longest_stage_and_has_only_that_stages_exchanges(explain):
    stages = {
        "Mesh": (50, [("KSPSolve", 1, (5, 5, 5)), ("SFBcastEnd", 3, (40, 40, 40))]),
        "Loop": (50, [("KSPSolve", 25, (50, 50, 50)), SCATTER]),
    }
    found = explain(toy_logs.petsc(stages), step="KSPSolve")
    assert (found["steps"], found["step_s"], found["%"]["compute"][1]) == (25, 2, 96)
    assert "--step also takes Mesh/KSPSolve" in found["said"]
    assert explain(toy_logs.petsc(stages), step="Mesh/KSPSolve")["steps"] == 1
    assert "Loop 50.0 %" in explain(toy_logs.petsc(stages))["said"]


def test_petscs_own_warnings_are_passed_on(explain):
    text = toy_logs.petsc(
        {"Main Stage": (100, [SCATTER])}, before="# This code was compiled with a debugging option. #"
    )
    found = explain(text.replace("2.0000e+00 1.0", "n/a n/a"))
    assert [warning["kind"] for warning in found["warnings"]] == ["distorted", "gpu-timing"]
    assert (list(found["%"]), "-log_view_gpu_time" in found["said"]) == (["unexplained"], True)


@pytest.mark.parametrize("process_s", [None, 50])
def test_craypats_busiest_rank_leaves_little_time_for_messages(explain, process_s):
    groups = {"USER": [("solve", 60, 35)], "MPI": [("MPI_Wait", 40, 20)]}
    found = explain(toy_logs.craypat(groups, process_s=process_s))
    assert (found["%"]["communication"], found["%"]["imbalance"]) == ((0, 5, 5), (35, 35, 40))
    assert found["step_s"] == (process_s or 100)


def test_craypats_library_code_is_no_sure_compute(explain):
    groups = {"USER": [("solve", 40, 0)], "ETC": [("BI_Drecv", 30, 0), ("poll", 20, 0)], "MPI": [("MPI_Wait", 10, 0)]}
    assert explain(toy_logs.craypat(groups))["%"]["compute"] == (40, 40, 60)


def test_craypats_table_of_threads_is_not_taken_for_ranks(explain):
    ranks = toy_logs.craypat({"USER": [("solve", 60, 1)], "MPI": [("MPI_Wait", 40, 1)]})
    threads = toy_logs.craypat({"USER": [("solve", 60, 30)], "MPI": [("MPI_Wait", 40, 0)]}, team=True)
    assert explain(ranks + threads)["%"]["imbalance"][1] == 1


@pytest.mark.parametrize(("name", "communication"), [("PostIrecvs", None), ("BoundaryMPIWaitAll", 30)])
def test_only_kokkos_kernels_are_sure_compute(explain, name, communication):
    rows = ("loop", "region", 90), (".flux", "for", 50), (f".{name}", "region", 30)
    found = explain(toy_logs.kokkos_stack(100, *rows))["%"]
    assert found["compute"][:2] == (50, 50)
    assert found.get("communication", (None, None))[1] == communication


def test_timers_told_by_their_names_leave_the_rest_in_doubt_until_the_user_says(explain, tmp_path):
    text = toy_logs.vernier(*[{"main": (50, 100), "SwapHalos": (10, 10), "edges": (25, 25), "sf_exch": (15, 15)}] * 2)
    assert explain(text)["%"]["compute"] == (0, 90, 90)
    assert explain(text, communication="SwapHalos")["%"]["compute"] == (90, 90, 90)
    rules = toy_logs.saved(tmp_path, '[[rule]]\nnames = ["edges"]\nrole = "exchange"\ncovers = "all"', "toml")
    assert explain(text, timers=rules)["%"]["compute"] == (65, 65, 65)


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ('[[rule]]\nnames = ["a"]\nrole = "talk"', "Invalid enum value 'talk'"),
        ('[[rule]]\nrole = "work"', "needs `names` or `words`"),
        ('[[rule]]\nname = ["a"]\nrole = "work"', "unknown field `name`"),
        ("[[rule]", "not valid TOML"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_cause(explain, tmp_path, rules, problem):
    with pytest.raises(haloperf.HaloperfError, match=problem):
        explain(toy_logs.icon(*LOOP), timers=toy_logs.saved(tmp_path, rules, "toml"))


@hypothesis.settings(max_examples=60, derandomize=True, deadline=None)
@hypothesis.given(
    work_s=st.lists(st.integers(5, 50), min_size=4, max_size=4),
    sending_s=st.integers(0, 20),
    set_up_waits_s=st.lists(st.integers(0, 30), min_size=4, max_size=4),
    waits_in=st.sampled_from(["exch_data", "mpi_barrier", "coupling", "no timer"]),
)
def test_the_bounds_hold_the_truth_of_any_job(tmp_path_factory, work_s, sending_s, set_up_waits_s, waits_in):
    def spread(times_s):
        return min(times_s), sum(times_s) / 4, max(times_s)

    step_s = max(work_s) + sending_s
    waits_s = [max(work_s) - own_s for own_s in work_s]
    hypothesis.assume(waits_in != "no timer" or not any(set_up_waits_s))
    exchanges_s = [
        sending_s + early + late * (waits_in == "exch_data")
        for early, late in zip(set_up_waits_s, waits_s, strict=True)
    ]
    timers = [("total", 1, step_s), (".integrate_nh", 1, step_s), ("..physics", 1, spread(work_s))]
    timers += [(f"..{waits_in}", 1, spread(waits_s))] * (waits_in in ("mpi_barrier", "coupling"))
    timers += [("exch_data", 2, spread(exchanges_s), (0, max(exchanges_s))), ("model_init", 1, max(set_up_waits_s))]
    found = haloperf.explain(toy_logs.saved(tmp_path_factory.mktemp("job"), toy_logs.icon(*timers)))["causes"]
    truth_s = {"compute": sum(work_s) / 4, "imbalance": sum(waits_s) / 4, "communication": sending_s}
    for cause, time_s in truth_s.items():
        assert found[cause]["low_s"] - 0.02 * step_s <= time_s <= found[cause]["high_s"] + 0.02 * step_s, cause


COUPLED = ("CPL:INIT", 1, 900), ("CPL:RUN_LOOP", 100, 100), ("CPL:ATM_RUN", 100, 80), ("a:caar_bexchV", 500, 20)


def test_a_set_up_that_outlasts_the_time_loop_is_not_taken_for_it(explain):
    found = explain(toy_logs.gptl(*COUPLED))
    assert (found["scope"], found["%"]["communication"][1]) == ("CPL:RUN_LOOP", 20)


def test_exchanges_that_do_not_keep_step_may_be_the_set_ups(explain):
    found = explain(toy_logs.gptl(*COUPLED[:3], ("a:caar_bexchV", 537, 20)))
    assert found["%"]["communication"][1] < 5


def test_the_coupler_is_no_part_of_a_component(explain):
    found = explain(toy_logs.gptl(*COUPLED, ("CPL:COMM", 100, 15), ("a:run", 100, 80)), step="CPL:ATM_RUN")
    assert "CPL:COMM" not in found["said"]
    assert list(found["parts_s"]) == ["a:caar_bexchV"]


def test_a_components_step_is_the_mean_of_its_own_ranks(explain):
    timers = ("CPL:RUN_LOOP", 100, 80), ("CPL:ATM_RUN", 100, 80, 2), ("a:caar_bexchV", 500, 20, 2)
    found = explain(toy_logs.gptl(*timers, ranks=8), step="CPL:ATM_RUN")
    assert found["step_s"] == pytest.approx(0.8)
    whole = explain(toy_logs.gptl(*timers, ranks=8))
    assert (whole["%"]["communication"][1], whole["%"]["imbalance"][1]) == (6, 0)


def test_both_sides_of_a_comparison_take_the_same_timer(tmp_path):
    old = toy_logs.saved(tmp_path, toy_logs.gptl(("dynamics", 10, 50), ("physics", 10, 40)))
    new = toy_logs.saved(tmp_path, toy_logs.gptl(("dynamics", 10, 25), ("physics", 10, 40)))
    found = haloperf.compare(old, new)
    assert (found["scope"], found["mean_ratio"]) == ("dynamics", 0.5)


@pytest.mark.parametrize("name", ["SwapHalos", "MPI_Allreduce", "app_barrier"])
def test_a_programs_own_petsc_event_is_told_by_its_words(explain, name):
    found = explain(toy_logs.petsc({"Main": (100, [(name, 50, (30, 30, 30)), SCATTER])}))
    assert (found["%"]["compute"][1], found["%"]["communication"][1]) == (68, 30)


def test_a_barrier_that_a_developer_added_to_icon_is_no_compute(explain):
    found = explain(toy_logs.icon(*LOOP, ("..rad_barrier", 200, (1, 21, 30)), EXCHANGES))
    assert (found["%"]["compute"], found["%"]["imbalance"][1]) == ((75, 75, 75), 20)


@pytest.mark.parametrize(("flop", "options"), [(0, ""), (1e9, "-mat_solver_type superlu_dist")])
def test_a_direct_solver_without_a_preconditioner_is_not_sure_compute(explain, flop, options):
    events = [("MatLUFactorNum", 1, (50, 50, 50), (flop, 0)), ("MatSolve", 9, (20, 20, 20), (flop, 0)), SCATTER]
    assert explain(toy_logs.petsc({"Main": (100, events)}, after=options))["%"]["unexplained"][1] == 70


def test_a_wait_in_output_is_not_counted_again_for_the_uneven_work(explain):
    events = [("Assemble", 9, (20, 50, 80)), ("VecView", 9, (1, 31, 61)), SCATTER]
    assert explain(toy_logs.petsc({"Main": (100, events)}))["%"]["unexplained"][1] == 31


def test_no_exchange_lies_in_a_timer_that_is_all_self_time(explain):
    regions = {"main": (0, 100), "physics": (70, 70), "halo_swap": (30, 30)}
    assert explain(toy_logs.vernier(regions, regions), step="physics")["communication_timers"] == []
