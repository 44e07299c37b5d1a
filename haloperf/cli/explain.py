"""The `explain` command."""

import argparse
from pathlib import Path

from haloperf.attribution.runs import explanation
from haloperf.attribution.sweeps import explanation as sweep_explanation
from haloperf.cli import logs, output
from haloperf.report.text import header, verdict
from haloperf.report.text import logs as log_text
from haloperf.report.text import sweep as sweep_text
from haloperf.results import reading

SUMMARY = "split the step of a run or a log into compute, imbalance, Python and communication, and rank the remedies"
EXAMPLE = "haloperf explain runs/r2b6 --format json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    meaning = "a run, one for each mode, a sweep, a log, or logs at several rank counts"
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help=meaning)
    output.add_format(parser)
    logs.add_arguments(parser)


def execute(options: argparse.Namespace) -> None:
    """Print the explanation."""
    from haloperf import dispatch

    found = dispatch.explain(options.paths, logs.chosen(options))

    def as_text() -> list[str]:
        if isinstance(found, sweep_explanation.Conclusion):
            return sweep_text.lines(found)
        if not isinstance(found, explanation.Explanation):
            return log_text.explained(found)
        descriptions = (reading.open_run(path).description for path in options.paths)
        fullest = next(one for one in descriptions if found.mode in one.settings.modes)
        return [*header.header(fullest), "", *verdict.verdict(found, detailed=True)]

    output.warn(() if isinstance(found, sweep_explanation.Conclusion) else found.warnings)  # A sweep's are in its text.
    output.show(options, found, as_text)
