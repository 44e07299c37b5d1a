"""Reports as mail programs, job systems and the profilers themselves really leave them."""

import textwrap

import pytest

from haloperf.readers import detection
from tests.support import toy_logs

PETSC = toy_logs.petsc({"Main Stage": (10, [("MatMult", 50, (4, 5, 6)), ("VecScatterEnd", 50, (1, 2, 3))])})
ICON = toy_logs.icon(("total", 1, 10), (".integrate_nh", 10, 9), ("..nh_solve", 50, 5))
CRAYPAT = toy_logs.craypat({"USER": [("solve", 6, 1)], "MPI": [("MPI_Wait", 4, 1)]}).replace(
    "Total\n", "Total\n|--------\n"
)


def read(tmp_path, text):
    return detection.read([toy_logs.saved(tmp_path, text)])


@pytest.mark.parametrize("text", [ICON, PETSC.replace("--- Event", "-" * 30 + "\n--- Event"), CRAYPAT], ids=len)
@pytest.mark.parametrize("prefix", ["job.{n} out> ", "2026-05-01T08:00:00.{n}Z 00O ", "[node-{n}] INFO  7: "])
def test_a_prefix_that_every_line_has_is_no_part_of_a_name(tmp_path, text, prefix):
    prefixed = "\n".join(prefix.format(n=95 + number) + line for number, line in enumerate(text.splitlines()))
    assert read(tmp_path, prefixed)[0].timers == read(tmp_path, text)[0].timers


@pytest.mark.parametrize("width", [72, 76, 90])
def test_rows_that_a_mail_program_broke_are_joined(tmp_path, width):
    wrapped = "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in PETSC.splitlines())
    [report] = read(tmp_path, wrapped)
    assert (report.timers, report.warnings) == (read(tmp_path, PETSC)[0].timers, ())


@pytest.mark.parametrize("percentages", ["50000123456789012000", "5000  0  0  0  0", "5000 12345 0 0 0"])
def test_an_event_that_outlasts_its_stage_is_read_without_its_stage_percentages(tmp_path, percentages):
    text = toy_logs.petsc({"Main Stage": (2, [("app", 1, (100, 100, 100))]), "Loop": (98, [])})
    [report] = read(tmp_path, text.replace("5000  0  0  0  0", percentages))
    assert (report.row("app").total_max_s, report.row("app").values["stage_percent_time"]) == (100, None)


def test_petscs_csv_may_indent_a_name(tmp_path):
    rows = (
        "Stage Name,Event Name,Rank,Count,Time,1",
        "Main Stage,summary,0,1,9,0,0,0,0",
        "Main Stage,  Coarsen, fast,0,2,4,0,0,0,0",
    )
    [report] = read(tmp_path, "\n".join(rows))
    assert [(row.parent, row.name) for row in report.timers] == [(None, "Main Stage"), ("Main Stage", "Coarsen, fast")]


def test_an_excerpt_of_a_tree_may_start_deep(tmp_path):
    text = toy_logs.kokkos_stack(9, ("...tail", "for", 1), (".update", "region", 5), ("..axpy", "for", 4))
    assert [(row.parent, row.depth) for row in read(tmp_path, text)[0].timers] == [(None, 2), (None, 0), ("update", 1)]


@pytest.mark.parametrize(("second_s", "ranks"), [(10.1, [2]), (20, [None, None])])
def test_kokkos_tables_of_one_length_are_ranks(tmp_path, second_s, ranks):
    table = "- flux\n (ParFor) 5.0 10 0.5 100.0 50.0\nTotal Execution Time (incl. Kokkos + non-Kokkos): {} seconds\n"
    assert [report.ranks for report in read(tmp_path, table.format(10) + table.format(second_s))] == ranks
