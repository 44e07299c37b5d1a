"""The variants of the tables that GPTL, Dr Hook, LFRic and icon4py's driver print."""

import re
from pathlib import Path

import pytest

import haloperf
from haloperf.errors import InputError
from haloperf.readers import detection, inputs
from tests.support import toy_logs

LOGS = Path(__file__).parents[1] / "logs"
GPTL, DR_HOOK, ICON4PY, VERNIER = (
    (LOGS / name).read_text() for name in ("gptl.txt", "drhook.txt", "icon4py.log", "vernier_drhook.txt")
)
PROCESSES = ["Profiling" + text for text in DR_HOOK.split("Profiling")[1:]]


@pytest.fixture
def read(tmp_path):
    return lambda text: detection.read([toy_logs.saved(tmp_path, text)])


def kinds(report):
    return [caveat.kind for caveat in report.warnings]


@pytest.mark.parametrize(
    "text",
    [
        GPTL.replace('"', " "),
        re.sub(r'(?<=[ "]) (on|-|y)  ', " ", GPTL).replace('"', ""),
        GPTL[GPTL.index('"') :],
        GPTL.replace("0)\n", "0)   1.000000e+09  2.00e+08 (     1      0)  1.00e+08 (     2      0)\n"),
        GPTL + '\nStats for thread 0:\n  "CPL:INIT"  -  1  -  3.000000  3.000000  3.000000  0.000000\n',
    ],
    ids=["unquoted", "without on", "without heading", "with counters", "before a thread's table"],
)
def test_gptls_variants_give_the_same_rows(read, text):
    [report] = read(text)
    assert (report.timers, report.ranks, report.threads, report.warnings) == (read(GPTL)[0].timers, 4, 3, ())


@pytest.mark.parametrize(
    ("heading", "row", "calls", "mean_s"),
    [
        ("ncalls nranks mean_time std_dev wallmax (rank  )", "1.2e+03 6 2.000 0.5 3.000 ( 4) 1.000 ( 5)", 1200, 2),
        ("ncalls nranks mean_time std_dev wallmax (rank thread)", "9 6 2.0 0.5 3.000 ( 4 1) 1.000 ( 5 0)", None, 2),
        ("count wallmax (proc thrd )", "12 3.000 ( 4 0) 1.000 ( 5 0)", None, None),
    ],
)
def test_gptls_heading_says_what_the_columns_are(read, heading, row, calls, mean_s):
    [report] = read(f"Total ranks in communicator=8\nname {heading}\nstage 2 {row}\n")
    [timer] = report.timers
    assert (report.ranks, timer.name, timer.calls, timer.total_avg_s) == (8, "stage 2", calls, mean_s)
    assert (timer.total_min_s, timer.total_min_rank, timer.total_max_s, timer.total_max_rank) == (1, 5, 3, 4)


def test_a_log_may_hold_several_of_gptls_tables(read):
    assert [report.ranks for report in read(GPTL + "day 2\n" + GPTL.replace("  4 MPI", " 16 MPI"))] == [4, 16]


def test_gptl_warns_of_a_running_timer_and_of_a_cut_row(read):
    assert kinds(read(re.sub(r'(RUN_LOOP" +)-', r"\1y", GPTL))[0]) == ["unknown-value"]
    assert kinds(read(GPTL[:-60])[0]) == ["unread-lines"]


@pytest.mark.parametrize(
    ("log", "step", "step_s"),
    [
        ("gptl.txt", None, 20),
        ("gptl.txt", "CPL:ATM_RUN", 0.16),
        ("gptl.txt", "l:soil heat", 0.02),
        ("lfric.txt", None, 50),
        ("lfric.txt", "semi_implicit_timestep_alg", 2),
        ("drhook.txt", None, 20),
        ("drhook.txt", "CLOUDS", 0.16),
        ("icon4py.log", None, 20),
        ("icon4py.log", "solve_nh", 0.04),
        ("timers.csv", "time_step", 12.5),
    ],
)
def test_the_verdict_is_of_the_whole_run_or_of_one_call(log, step, step_s):
    assert haloperf.explain(LOGS / log, step=step)["step_s"] == pytest.approx(step_s)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("gptl.txt", {"communication": 1, "imbalance": 2, "unexplained": 0.5}),
        ("lfric.txt", {"communication": 4, "imbalance": 3, "unexplained": 1.5}),
        ("drhook.txt", {"communication": 1, "imbalance": 2, "unexplained": 0}),
        ("icon4py.log", {"unexplained": 20}),
    ],
)
def test_exchanges_and_output_are_no_compute_and_the_rest_is_in_doubt(log, expected):
    causes = haloperf.explain(LOGS / log)["causes"]
    assert {cause: causes[cause]["s"] for cause in expected} == pytest.approx(expected)
    assert causes["compute"] is None or causes["compute"]["low_s"] == 0


def test_the_ifs_transpositions_count_once_with_the_messages_inside_them(tmp_path):
    rows = [("TRLTOM", 1, 4), ("TRMTOL", 1, 3), ("MPL_ALLTOALLV", 5, 5)]
    more = "".join(f" 9 1.00 1.0 {self_s}.0 {total_s}.0 8 1.0 1.0 {name}@1\n" for name, self_s, total_s in rows)
    log = toy_logs.saved(tmp_path, "".join(text.replace("TRGTOL_COMMS", "OTHER") + more for text in PROCESSES))
    assert haloperf.explain(log)["causes"]["communication"]["s"] == 7


def test_dr_hooks_files_make_one_job_by_name_or_as_a_folder(tmp_path):
    files = [tmp_path / f"drhook.prof.{number}" for number in (1, 2)]
    for file, text in zip(files, PROCESSES, strict=True):
        file.write_text(text)
    memory = tmp_path / "drhook.prof.1-mem"
    memory.write_text("for proc#1:\n # Memory-% Self-alloc Routine@<thread-id>\n 1 100.00 8 0 0 9 9 0 1 1 1 MASTER@1\n")
    [collated] = detection.read([LOGS / "drhook.txt"])
    for paths in (files, [tmp_path]):
        [log] = inputs.open_all(paths)
        assert [(report.timers, report.threads, report.wall_s) for report in log.reports] == [(collated.timers, 2, 20)]
    assert kinds(detection.read(files[1:])[0]) == ["missing-ranks"]
    with pytest.raises(InputError, match="memory profile"):
        detection.read([memory])


@pytest.mark.parametrize(
    "text",
    [
        re.sub(r"\d+\.\d\d +\d+\.\d\d(?=   [ *][A-Z])", "812 95 1.5", DR_HOOK).replace(
            " (2 procs", ", 95 MFlops (ops#9*10^6), 812 MIPS (ops#70*10^6) (2 procs"
        ),
        re.sub(r"(@\d)\n", r"\1:source.F90 [3,2]\n      (1,000  5,000  10)\n", DR_HOOK),
        DR_HOOK.replace("<thread-id>", ""),
    ],
    ids=["MFlops", "files, clusters and sizes", "without the tag that a browser hides"],
)
def test_dr_hooks_variants_give_the_same_rows(read, text):
    [report] = read(text)
    assert (report.format, report.timers, report.warnings) == ("Dr Hook", read(DR_HOOK)[0].timers, ())


def test_dr_hooks_call_paths_are_added_up_and_cpu_times_get_a_warning(read):
    [report] = read(PROCESSES[0].replace("Wall-time", "Total CPU-time") + " 5 9.0 9.0 2.0 3.0 7 1.0 1.0 CLOUDS@1\n")
    clouds = report.row("CLOUDS")
    assert (clouds.calls, clouds.self_avg_s, clouds.total_avg_s) == (107, 16, 17)
    assert "distorted" in kinds(report)


@pytest.mark.parametrize("texts", [(DR_HOOK, VERNIER), (VERNIER, DR_HOOK)], ids=["first", "second"])
def test_dr_hook_and_verniers_imitation_keep_their_own_rows(read, texts):
    both = read("\n".join(texts))
    assert [(report.format, report.timers) for report in both] == [
        (report.format, report.timers) for text in texts for report in read(text)
    ]
    assert {report.format for report in both} == {"Dr Hook", "Vernier"}


def test_lfrics_older_table_has_sums(read):
    heading = "||=  Routine =||= total time(s) =||= No. calls =||= %time =||= time per call(s) =||\n"
    [report] = read(heading + "||  gungho||  96.00||  2||  100.00||  48.00||\n")
    [row] = report.timers
    assert (row.total_sum_s, row.total_avg_s, row.calls, kinds(report)) == (96, None, None, ["unknown-value"])


def test_the_tables_in_lfrics_logs_are_of_single_ranks(read):
    lines = ["||= Routine =||= time(s) =||= No. calls =||= time per call(s) =||", "|| gungho|| {0}.00|| 1|| {0}.0000||"]
    text = "".join(f"20260105100000.123+0000:P0{n}:INFO : {line.format(n + 5)}\n" for n in (0, 1) for line in lines)
    [report] = read(text)
    assert (report.ranks, report.row("gungho").totals_s) == (2, {0: 5, 1: 6})


@pytest.mark.parametrize("prefix", ["INFO:icon4py.driver:", "2026-01-05 10:00:00,123 | INFO | states.py | "])
def test_icon4pys_older_table_is_read_behind_any_logging_prefix(read, prefix):
    lines = [re.sub(r"[^|]*\|$", "", line) for line in ICON4PY.splitlines()[:-3]]
    [report] = read("\n".join(prefix + line for line in lines))
    assert (report.timers, report.wall_s, report.warnings) == (read(ICON4PY)[0].timers, None, ())


def interleaved(first_prefix, second_prefix):
    pairs = zip(ICON4PY.splitlines(), ICON4PY.replace("0.04000000", "0.05000000").splitlines(), strict=True)
    return "".join(f"{first_prefix}{one}\n{second_prefix}{other}\n" for one, other in pairs)


@pytest.mark.parametrize("prefix", ["{}: ", "[{}] "])
def test_icon4pys_tables_are_merged_where_a_prefix_names_the_rank(read, prefix):
    [report] = read(interleaved(prefix.format(0), prefix.format(1)))
    assert (report.ranks, report.wall_s, report.row("solve_nh").totals_s) == (2, 20, {0: 8, 1: 10})


def test_icon4pys_other_lines_tell_how_many_ranks_logged_no_table(read):
    [report] = read(f"rank=0/4 [MPI_COMM_WORLD]  2026-01-05 10:00:00,123 - driver.py: run : DEBUG   done\n{ICON4PY}")
    assert (report.ranks, kinds(report)) == (4, ["missing-ranks"])


def test_icon4pys_tables_without_a_rank_stay_apart(read):
    assert [report.row("solve_nh").total_avg_s for report in read(interleaved("", ""))] == [8, 10]
    cut, whole = read(ICON4PY[: ICON4PY.index("diffusion")] + "\nsecond run\n" + ICON4PY)
    assert (len(cut.timers), kinds(cut), whole.timers) == (2, ["cut-off"], read(ICON4PY)[0].timers)
