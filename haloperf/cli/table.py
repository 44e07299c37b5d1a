"""The `table` command."""

import argparse
import contextlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from haloperf import documents, units
from haloperf.attribution.logs import explanation as log_explanation
from haloperf.attribution.runs import explanation
from haloperf.errors import InputError
from haloperf.report.export import bencher
from haloperf.report.export import tables as exports
from haloperf.report.text import columns, icon, logs
from haloperf.results import compatibility, reading, timer_report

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


def execute(options: argparse.Namespace) -> None:
    """Print the reports."""
    from haloperf import dispatch

    if options.format == "bencher":
        reports = dispatch.main_tables(options.paths)
    else:
        reports = dispatch.reports(options.paths, warmup=options.warmup, host_clock=options.clock == "host")
    if (options.warmup or options.clock == "host") and (
        options.format == "bencher" or not any(r.mode for r in reports)
    ):
        raise InputError("--warmup and --clock are for the tables of runs.")
    for place, caveat in dict.fromkeys((one.place, caveat) for one in reports for caveat in one.warnings):
        _log.warning("%s", units.printable(f"{place}: {caveat.message}"))
    if options.format == "bencher":
        print(documents.as_json(bencher.document(map(_benchmarks, reports))))
    elif options.format == "json":
        print(documents.as_json({"reports": reports}))
    else:
        print(exports.as_csv(exports.report_rows(reports)) if options.format == "csv" else "\n".join(_lines(reports)))


def _lines(reports: Sequence[timer_report.Report]) -> list[str]:
    parts = []
    for source, alike in itertools.groupby(reports, lambda one: one.source):
        tables = list(alike)
        if tables[0].mode:
            parts += [icon.dated(source, reading.open_run(Path(source)).description), *map(icon.captioned, tables)]
        else:
            parts += map(logs.table, tables)
        parts.append(columns.provenance(tables[0].measured, tables[0].modelled))
    return columns.joined(parts)


def _benchmarks(timers: timer_report.Report) -> Iterator[bencher.Benchmark]:
    if not timers.mode:
        yield from bencher.of_timers(timers)
        with contextlib.suppress(InputError):  # Part of a report has timers, but no split.
            yield from bencher.of_causes(log_explanation.of_timers(timers)) if timers.format != "GT4Py" else ()
        return
    stored = reading.open_run(Path(timers.source))
    yield from bencher.of_causes(explanation.explain(compatibility.by_mode([stored])))
    for one in timer_report.reports_of(stored, stored.description.settings.modes):
        other = one.transport not in (None, stored.description.settings.transports[0])
        yield from bencher.of_timers(one, f"{one.mode}{f'-{one.transport}' * other}/")
