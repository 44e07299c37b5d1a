"""Each path is opened once, as the kind of input that it is."""

import collections
import logging
import shutil
from pathlib import Path

import pytest

from haloperf import dispatch
from haloperf.cli.main import main
from haloperf.errors import InputError
from haloperf.readers import detection, inputs
from haloperf.report.html import contents
from haloperf.results import reading, sweep, timer_report
from tests.support import launching

RELEASED = Path(__file__).parents[1] / "released/cccddc7"
RUN, OTHER_RUN, RECORDING, SWEEP = (RELEASED / name for name in ("replay", "replay-cpu", "recording", "sweep"))
LOGS = Path(__file__).parents[1] / "logs"
FORTRAN, PORT, METRICS = (LOGS / name for name in ("icon.log", "icon_port.log", "gt4py.txt"))


@pytest.fixture
def opens(monkeypatch):
    """Count how often each run, sweep and log file is opened."""
    counts = collections.Counter()

    def count(module, name):
        original = getattr(module, name)

        def counted(path, *arguments):
            counts[path] += 1
            return original(path, *arguments)

        monkeypatch.setattr(module, name, counted)

    count(reading, "open_run")
    count(sweep, "open_sweep")
    count(detection, "_read_file")
    return counts


@pytest.fixture(autouse=True)
def _own_logger(monkeypatch):
    """Keep `main` from leaving its handler on the logger."""
    log = logging.getLogger("haloperf")
    for attribute in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, attribute, getattr(log, attribute))


@pytest.mark.parametrize(
    "arguments",
    [
        ["explain", RUN],
        ["explain", SWEEP],
        ["explain", PORT, "--programs", METRICS],
        ["table", RUN, FORTRAN],
        ["table", RUN, "--format", "bencher"],
        ["compare", RUN, OTHER_RUN],
        ["compare", FORTRAN, PORT, "--programs", METRICS],
        ["predict", RUN, "--inject", "latency=5us"],
        ["calibrate", PORT, METRICS, "--out", "mine.toml"],
        ["calibrate", RECORDING, "--out", "mine.toml"],
        ["report", FORTRAN, PORT, METRICS, "--out", "report"],
    ],
    ids=lambda arguments: " ".join(Path(word).name for word in arguments),
)
def test_a_command_opens_each_path_once(arguments, opens, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main([str(word) for word in arguments]) == 0
    paths = [word for word in arguments if isinstance(word, Path)]
    assert {path: opens[path] for path in paths} == dict.fromkeys(paths, 1)


def test_bencher_builds_the_reports_of_a_run_once(monkeypatch):
    calls = []
    original = timer_report.reports_of

    def counted(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(timer_report, "reports_of", counted)
    assert main(["table", str(RUN), "--format", "bencher"]) == 0
    assert len(calls) == 1


def test_inputs_keep_their_order_and_get_their_kind():
    opened = inputs.open_all([FORTRAN, SWEEP, RUN / "run.json", PORT, METRICS])
    assert [type(item) for item in opened] == [inputs.Log, sweep.StoredSweep, reading.StoredRun, inputs.Log, inputs.Log]
    assert [item.source for item in opened[3:]] == [str(PORT), str(METRICS)]


def test_the_files_of_one_job_s_ranks_make_one_log(tmp_path):
    files = [tmp_path / f"vernier-output-{rank}" for rank in range(2)]
    for file in files:
        file.write_text("Region  Self (s)  Total (s)  Overhead (s)  Calls\nmain@0  1.0  2.0  0.0  1\n")
    for paths in (files, [tmp_path], [RUN, *files]):
        [log] = [item for item in inputs.open_all(paths) if isinstance(item, inputs.Log)]
        assert [report.ranks for report in log.reports] == [2]


@pytest.mark.parametrize(("path", "reason"), [(SWEEP, "it is a sweep, whose runs are in"), (PORT, "another profiler")])
def test_what_is_no_run_is_refused_with_its_kind(path, reason):
    [opened] = inputs.open_all([path])
    with pytest.raises(InputError, match=reason):
        inputs.as_run(opened)


def test_a_report_keeps_programs_that_are_given_beside_metrics(tmp_path):
    more = Path(shutil.copy(METRICS, tmp_path))
    [subject], _ = contents.subjects(inputs.open_all([PORT, METRICS]), dispatch.LogOptions(programs=[more]))
    assert [report.source for report in subject.timers.metrics] == [str(METRICS), str(more)]


def test_tables_and_logs_do_not_import_numba(tmp_path):
    commands = [
        ["table", RUN],
        ["table", FORTRAN, "--format", "bencher"],
        ["explain", PORT, METRICS],
        ["compare", RUN, FORTRAN],
        ["report", FORTRAN, "--out", "report"],
    ]
    words = [[str(word) for word in command] for command in commands]
    program = f"""
import sys
from haloperf.cli.main import main
for command in {words!r}:
    assert main(command) == 0, command
    assert "numba" not in sys.modules, command
"""
    done = launching.python("-c", program, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
