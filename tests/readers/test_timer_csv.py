"""The CSV of timers: as a user writes it, as a spreadsheet saves it, and as `haloperf table` does."""

from pathlib import Path

import msgspec
import pytest

import haloperf
from haloperf.errors import InputError
from haloperf.readers import detection
from haloperf.report.export import tables
from haloperf.results import timer_report
from tests.support import constructed

LOGS = Path(__file__).parents[1] / "logs"
PLAIN = (LOGS / "timers.csv").read_text()
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "timers.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "timers.csv"

    return save


def read(path):
    [report] = detection.read([path])
    return report


def exported(reports):
    return tables.as_csv(tables.report_rows(reports))


def common_columns(report):
    return [msgspec.structs.replace(row, ranks=None, clock=None, totals_s={}, values={}) for row in report.timers]


@pytest.mark.parametrize(
    "text",
    [
        GERMAN,
        GERMAN.replace("1250", "1.250").replace("4000", "4.000"),
        PLAIN.replace("1250.5", '"1,250.5"'),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", ", ").replace("total_avg_s", "Total Avg (s)"),
        "\N{BYTE ORDER MARK}sep=;\r\nRun 12, on Monday;;\r\n;;\r\n" + GERMAN.replace("\n", ";;\r\n;;\r\n"),
        PLAIN.replace("\n", "\r"),
        "\n".join([PLAIN.splitlines()[0], *PLAIN.splitlines()[2:], PLAIN.splitlines()[1]]),
        PLAIN.replace("calls", "calls_per_rank").replace("4000", "1000").replace("400", "100"),
    ],
    ids=["commas", "points in thousands", "commas in thousands", "tabs", "typed", "titles", "CR", "order", "per rank"],
)
def test_other_spellings_give_the_same_rows(saved, text):
    report = read(saved(text))
    assert (report.timers, report.ranks, report.warnings) == (read(LOGS / "timers.csv").timers, 4, ())


def test_rows_of_single_ranks_are_merged(saved):
    path = saved("rank,name,calls,total_s\n0,step,5,10\n0,halo,50,1\n1,halo,50,5\n1,step,5,10\n")
    verdict = haloperf.explain(path, step="step")
    assert (verdict["ranks"], verdict["step_s"], verdict["late_rank"]) == (2, 2, 0)
    assert [verdict["causes"][cause]["s"] for cause in ("communication", "imbalance")] == pytest.approx([0.2, 0.4])


def test_names_that_look_alike_are_one_timer(saved):
    text = "name,rank,total_s\nwärme a,0,1\nwa\N{COMBINING DIAERESIS}rme\N{NO-BREAK SPACE}a,1,2"
    assert [row.totals_s for row in read(saved(text)).timers] == [{0: 1, 1: 2}]


@pytest.mark.parametrize(
    "text",
    [
        "name,total_avg_s\nstep,6",
        "name,ranks,total_sum_s\nstep,3,18",
        "name,total_avg_s,total_sum_s\nstep,6,18",
        "name,ranks,calls,t_avg_s\nstep,3,12,1.500",
    ],
)
def test_a_ranks_mean_follows_from_the_columns_that_are_there(saved, text):
    assert haloperf.explain(saved(text))["step_s"] == 6


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name;total_s\na;1,250\nb;7", "line 2, total_s is '1,250'.*decimals or the thousands"),
        ("name\ttotal_s\na\t1.250", "decimals or the thousands"),
        ('name,total_s\na,"1,250"', "decimals or the thousands"),
        ("name;total_s\na;1,5\nb;2.5", "mixes decimal commas and points.*line 2.*line 3"),
        ("name,total_s\na,1,5", "line 2 has more cells"),
        ("name,total_s\na,12 ms", "'12 ms', which is no number"),
        ("name,total_s\na,1e999", "no number"),
        ("name,total_s\na,-1", "cannot be negative"),
        ("name,total_s\n,1", "no name"),
        ('name,total_s\n"a,1\nb,2', "not valid CSV"),
        ("name,total_s,total_s\na,1,2", "total_s twice"),
        ("name,total_s\na,1\na,2", "line 3 repeats a.*column rank"),
        ("name,rank,total_s\na,0.5,1", "whole number"),
        ("name,rank,total_s\na,0,1\nsum,,2", "line 3 has no rank"),
        ("name,rank,total_s\na,1,1\na,2,1\nTotal,3,2", "line 4 seems to add up"),
        ("name,ranks,total_s\na,2,1\nb,4,2", "each job in its own file"),
        ("name,total_min_s,total_avg_s\na,5,2", "total_min_s is larger than total_avg_s"),
        ("name,parent,total_s\na,b,1", "parent b has no row"),
        ("name,parent,total_s\na,b,1\nb,a,1", "circle"),
        ("name,total_s\nwärme,1".encode("cp1252"), "line 2 is not UTF-8"),
        ("name,total_s\na,1".encode("utf-16"), "UTF-16"),
        ("timer,seconds\na,1", "CSV file with the header 'name,"),
    ],
)
def test_a_file_that_would_be_misread_is_refused_by_its_cause(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(content))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (PLAIN + "Measured on Monday\n", "unread-lines"),
        (PLAIN.replace("4000", "1001"), "unknown-value"),
        ("name,calls,total_s\na,8,1", "assumed-ranks"),
    ],
)
def test_what_was_left_out_or_assumed_gets_a_warning(saved, text, kind):
    assert [caveat.kind for caveat in read(saved(text)).warnings] == [kind]


def test_all_that_table_writes_reads_back(saved, tmp_path):
    reports = [read(path) for path in sorted(LOGS.iterdir())]
    reports += timer_report.reports_of(constructed.store(tmp_path / "run"), ["real", "none"])
    again = detection.read([saved(exported(reports))])
    assert list(map(common_columns, again)) == list(map(common_columns, reports))
    with_calls = [pair for pair in zip(again, reports, strict=True) if (pair[1].ranks or 0) > 1]
    assert [one.sums_calls for one, _ in with_calls] == [other.sums_calls for _, other in with_calls]


@pytest.mark.parametrize("log", ["icon.log", "gptl.txt", "lfric.txt", "vernier.txt", "timers.csv"])
def test_a_table_that_was_written_whole_keeps_its_verdict(saved, log):
    assert haloperf.explain(saved(exported([read(LOGS / log)])))["causes"] == haloperf.explain(LOGS / log)["causes"]


def test_the_export_of_some_of_a_jobs_ranks_keeps_their_mean(saved):
    table = "Task 1 of 8 : MPI rank ID 0\nRegion Self (s) Total (s) Overhead (s) Calls\n=main@0 1.0 6.0 0.0 3\n"
    assert haloperf.explain(saved(exported([read(saved(table))])), step="=main")["step_s"] == 2
