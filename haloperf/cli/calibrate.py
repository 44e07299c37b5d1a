"""The `calibrate` command."""

import argparse
import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from haloperf import documents, units
from haloperf.cli import logs, output, values
from haloperf.errors import InputError
from haloperf.report.text import columns, numbers
from haloperf.workload import format

if TYPE_CHECKING:
    from haloperf.prediction.calibration import from_logs

SUMMARY = "turn your own timers into a workload, and say how far its replay is from them"
EXAMPLE = "haloperf calibrate job.log gt4py_metrics.json --out mine.toml"

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="an ICON log, GT4Py metrics, both, or a recorded run")
    add("--out", type=values.path, required=True, metavar="FILE.toml", help="a new file")
    meaning = "the cells that each rank had; costs then scale with the grid (default: they hold on any grid)"
    add("--cells", type=values.within(int, 1, 10**9), metavar="N", help=meaning)
    add("--levels", type=values.within(int, 1, format.MAX_LEVELS), metavar="N", help="the model's (default: 80)")
    logs.add_choices(parser)
    output.add_format(parser)


def execute(options: argparse.Namespace) -> None:
    """Write the workload, and print its distances."""
    from haloperf import dispatch

    if options.out.exists():
        raise InputError(f"{options.out} exists. Choose another --out.")
    found = dispatch.calibrate(options.paths, logs.chosen(options), options.cells, options.levels)
    documents.write_whole(options.out, found.toml)
    output.warn(found.warnings)
    output.show(options, found, lambda: _lines(found))
    _log.info("to replay it: mpiexec -n 2 python -m haloperf --workload %s", shlex.quote(str(options.out)))


def _lines(found: "from_logs.Calibration") -> list[str]:
    rows = [["Per call" + ", without exchanges" * (not found.whole_steps), "measured", "replayed", "distance"]]
    for one in found.distances:
        times = (units.format_duration(s / one.calls_per_step) for s in (one.measured_s, one.replayed_s))
        rows.append([f"  {columns.shortened(one.timer, 60)}", *times, numbers.percent(one.error, signed=True)])
    parts = columns.provenance(found.measured, found.modelled), columns.aligned(rows, "<>>>", "")
    return columns.joined([*parts, columns.paragraph(" ".join(found.notes))])
