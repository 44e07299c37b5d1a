"""The `table` command."""

import argparse
import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from haloperf import documents, units
from haloperf.attribution.logs import explanation as log_explanation
from haloperf.attribution.logs import means, scopes
from haloperf.attribution.runs import explanation
from haloperf.cli.logs import add_step
from haloperf.errors import InputError
from haloperf.report.export import bencher, tables
from haloperf.report.text import columns, icon, logs
from haloperf.results import compatibility, timer_report
from haloperf.results.measurement import Measurement

if TYPE_CHECKING:
    from haloperf.readers import inputs

SUMMARY = "print every timer of runs or logs, one report per mode or table"
EXAMPLE = "haloperf table runs/r2b6 --format csv"

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a run, a log, or a folder of per-rank files"
    )
    parser.add_argument("--format", choices=("icon", "json", "csv", "bencher"), default="icon", help="(default: icon)")
    parser.add_argument(
        "--clock",
        choices=("device", "host"),
        default="device",
        help="show programs by the device's time (default), or by the host's time in their calls",
    )
    parser.add_argument("--warmup", action="store_true", help="show the warm-up steps instead of the samples")
    add_step(parser)


def execute(options: argparse.Namespace) -> None:
    """Print the reports."""
    from haloperf import dispatch
    from haloperf.readers import inputs

    opened = inputs.open_all(options.paths, options.step)
    if options.step:
        dispatch.LogOptions(step=options.step).refuse_for_runs(opened)
    host_clock = options.clock == "host"
    has_run = not all(isinstance(item, inputs.Log) for item in opened)
    if (options.warmup or host_clock) and (options.format == "bencher" or not has_run):
        raise InputError("--warmup and --clock are for the tables of runs.")
    if options.format == "bencher":
        opened = inputs.distinct(opened)
    by_input = [dispatch.reports(item, warmup=options.warmup, host_clock=host_clock) for item in opened]
    all_reports = [report for reports in by_input for report in reports]

    if options.format == "bencher":
        _warn([scopes.main_table(reports) for reports in by_input])
        print(documents.as_json(bencher.document(map(_benchmarks, opened, by_input))))
        return
    _warn(all_reports)
    if options.format == "json":
        print(documents.as_json({"reports": all_reports}))
    elif options.format == "csv":
        print(tables.as_csv(tables.report_rows(all_reports)))
    else:
        print("\n".join(columns.joined(list(map(_lines, opened, by_input)))))


def _warn(reports: Sequence[timer_report.Report]) -> None:
    """Give each warning once, although all reports of a run repeat the run's."""
    messages = [f"{report.place}: {caveat.message}" for report in reports for caveat in report.warnings]
    for message in dict.fromkeys(messages):
        _log.warning("%s", units.printable(message))


def _lines(opened: "inputs.Input", reports: Sequence[timer_report.Report]) -> list[str]:
    """Return the tables of one input, and what they rest on."""
    first = reports[0]
    if isinstance(opened, Measurement):
        parts = [icon.dated(first.source, opened.description), *map(icon.captioned, reports)]
    else:
        parts = [logs.table(report) for report in reports]
    return columns.joined([*parts, columns.provenance(first.measured, first.modelled)])


def _benchmarks(opened: "inputs.Input", reports: Sequence[timer_report.Report]) -> Iterator[bencher.Benchmark]:
    if isinstance(opened, Measurement):
        return _benchmarks_of_run(opened, reports)
    return _benchmarks_of_log(scopes.main_table(reports))


def _benchmarks_of_run(stored: Measurement, reports: Sequence[timer_report.Report]) -> Iterator[bencher.Benchmark]:
    """Yield a run's causes, and then the timers of each mode. Only a further transport is named."""
    yield from bencher.of_causes(explanation.explain(compatibility.by_mode([stored])))
    first_transport = stored.description.settings.transports[0]
    for report in reports:
        variant = report.mode if report.transport in (None, first_transport) else f"{report.mode}-{report.transport}"
        yield from bencher.of_timers(report, f"{variant}/")


def _benchmarks_of_log(report: timer_report.Report) -> Iterator[bencher.Benchmark]:
    yield from bencher.of_timers(report)
    if report.format != "GT4Py":
        with contextlib.suppress(scopes.NoSplitError):  # Part of a report has timers, but no split.
            yield from bencher.of_causes(log_explanation.of_table(means.table_of(report), None, scopes.Hints()))
