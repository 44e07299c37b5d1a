"""The `report` command."""

import argparse
import logging
from pathlib import Path

from haloperf import units
from haloperf.cli import logs, values

SUMMARY = "draw the plots of runs, sweeps and logs, and write them with report.html and trace.json"
EXAMPLE = "haloperf report runs/before runs/after --out reports/change"

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="runs, sweeps and logs; the first is the baseline")
    add("--out", type=values.path, required=True, metavar="DIR", help="a new folder, or that of a report to replace")
    add("--format", choices=("png", "svg", "pdf"), default="png", help="of the plots' files (default: png)")
    logs.add_arguments(parser)


def execute(options: argparse.Namespace) -> None:
    """Write the report, and print the path of its page."""
    from haloperf.readers import inputs
    from haloperf.report.html import contents, folder

    folder.require_own(options.out)
    subjects, reasons = contents.subjects(inputs.open_all(options.paths, options.step), logs.chosen(options))
    for reason in folder.write(subjects, reasons, options.out, options.format):
        _log.info("%s", units.printable(reason))
    print(options.out / folder.PAGE)
