import csv
import io

import msgspec
import pytest

from haloperf.report.export import tables
from haloperf.report.text import icon
from haloperf.results import timer_report
from tests.support import constructed
from tests.support.constructed import US, plain_costs


def report_of(tmp_path, ranks=2, **options):
    def costs(event, rank, step):
        return (100, 1000 + 500 * rank + 10 * step) if event.name == "long" else plain_costs(event, rank, step)

    stored = constructed.store(tmp_path, costs, blocks=(2, 1), description=constructed.describe(ranks))
    return timer_report.reports_of(stored, ["real"], **options)[0]


def test_columns_mean_across_ranks_what_icons_do(tmp_path):
    row = next(row for row in report_of(tmp_path).timers if row.name == "long")
    assert (row.calls, row.parent, row.clock) == (2 * 3 * 2, "solve", "device")
    assert (row.t_min_rank, row.t_max_rank, row.total_min_rank, row.total_max_rank) == (0, 1, 0, 1)
    times = (row.t_min_s, row.t_avg_s, row.t_max_s, row.total_min_s, row.total_avg_s, row.total_max_s, row.total_sum_s)
    assert times == pytest.approx([us * US for us in (1000, 1260, 1520, 6060, 7560, 9060, 15120)])


def test_the_host_clock_shows_a_programs_launch(tmp_path):
    row = next(row for row in report_of(tmp_path, host_clock=True).timers if row.name == "long")
    assert (row.clock, row.t_max_s) == ("host", pytest.approx(100 * US))


@pytest.mark.parametrize(
    ("seconds", "spelled"),
    [
        *[(3e-6, "0.00000s"), (0.006344, "0.00634s"), (1.79781, "1.7978s"), (63.9, "01m03s"), (3779, "01h02m")],
        *[(95000, "01d02h"), (1e7, ">99d"), (-1, "negative")],
    ],
)
def test_times_are_spelled_as_in_icon(seconds, spelled):
    assert icon.spell(seconds) == spelled


def test_the_layout_on_one_rank(tmp_path):
    timers = report_of(tmp_path, ranks=1)
    rule = " ---------------   -------   ------------   ------------   ------------   " + "-------------   " * 3 + " "
    assert icon.table(msgspec.structs.replace(timers, timers=timers.timers[:4])) == [
        " Timer report",
        " ",
        rule,
        " name              # calls   t_min          t_avg          t_max          total min (s)   total max (s)   "
        "total avg (s)    ",
        rule,
        " ",
        " total             1             0.00816s       0.00816s       0.00816s          0.008           0.008    "
        "       0.008     ",
        "  L integrate_nh   3             0.00270s       0.00272s       0.00274s          0.008           0.008    "
        "       0.008     ",
        "     L solve       6             0.00030s       0.00030s       0.00030s          0.002           0.002    "
        "       0.002     ",
        "        L long     6             0.00100s       0.00101s       0.00102s          0.006           0.006    "
        "       0.006     ",
        " " + "-" * 118,
    ]


def test_the_layout_on_several_ranks_and_long_names(tmp_path):
    timers = report_of(tmp_path)
    long = msgspec.structs.replace(timers.timers[3], name="x" * 90)
    lines = icon.table(msgspec.structs.replace(timers, timers=(*timers.timers[:3], long)))
    assert lines[0] == " Timer report, ranks 0-1"
    assert [title.strip() for title in lines[3].split("   ") if title.strip()] == [
        *["name", "# calls", "t_min", "min rank", "t_avg", "t_max", "max rank", "total min (s)", "total min rank"],
        *["total max (s)", "total max rank", "total avg (s)", "# PEs"],
    ]
    expected = "12 0.00100s [0] 0.00126s 0.00152s [1] 0.006 [0] 0.009 [1] 0.008 2"
    assert lines[-2].split() == ["L", "x" * 80, *expected.split()]


def test_csv_has_the_same_numbers_and_starts_no_formula(tmp_path):
    timers = msgspec.structs.replace(report_of(tmp_path), source="=cmd(), x")
    rows = list(csv.DictReader(io.StringIO(tables.as_csv(tables.report_rows([timers])))))
    assert [(row["name"], float(row["t_avg_s"])) for row in rows] == [(t.name, t.t_avg_s) for t in timers.timers]
    assert rows[0]["source"] == "'=cmd(), x"
