"""The `compare` command."""

import argparse
import logging
from pathlib import Path

from haloperf import units
from haloperf.attribution.logs import comparison as log_comparison
from haloperf.attribution.runs import comparison
from haloperf.cli import logs, output, values
from haloperf.errors import InputError
from haloperf.report.text import comparison as run_text
from haloperf.report.text import log_comparison as log_text

SUMMARY = "split the difference between two runs or logs into its causes"
EXAMPLE = "haloperf compare runs/before runs/after --fail-above 5%"

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("baseline", type=Path, metavar="BASELINE", help="a run or a log")
    parser.add_argument("candidate", type=Path, metavar="CANDIDATE", help="another")
    parser.add_argument(
        "--fail-above",
        type=values.parsed(_parse_percentage),
        metavar="N%",
        help="exit with 1 if the candidate is slower by more than this, beyond noise",
    )
    output.add_format(parser)
    logs.add_arguments(parser, two_sides=True)


def execute(options: argparse.Namespace) -> int:
    """Print the comparison, and return 1 for a regression."""
    from haloperf import dispatch

    compared = dispatch.compare(options.baseline, options.candidate, logs.chosen(options))
    output.warn(compared.warnings)
    if isinstance(compared, comparison.Comparison):
        regressed = _judge_runs(compared, options)
    else:
        regressed = _judge_reports(compared, options)
    return 1 if regressed else 0


def _judge_runs(compared: comparison.Comparison, options: argparse.Namespace) -> bool:
    """Print the comparison of two runs, and tell whether it fails `--fail-above`."""
    limit = options.fail_above
    if limit is not None and compared.difference.high_s is None:
        raise InputError("--fail-above cannot judge a run of one step, which has no interval. Time more steps.")
    output.show(options, compared, lambda: run_text.lines(compared))
    if limit is None:
        return False
    if compared.regressed(limit):
        _log.info("the slowdown is above --fail-above %g%%", limit * 100)
        return True
    noise = compared.difference.margin_s / compared.baseline.step.s
    if noise > max(limit, comparison.SMALLEST):
        _log.warning(
            "a slowdown of up to %.0f%% can hide in these runs' noise; a sweep's repeats see less", noise * 100
        )
    return False


def _judge_reports(gap: log_comparison.Gap, options: argparse.Namespace) -> bool:
    """Print the comparison of two timer reports, and tell whether any of their plain ratios fails `--fail-above`."""
    limit: float | None = options.fail_above
    if limit is not None and gap.ratio is None:
        raise InputError("--fail-above cannot judge reports that have no whole time in common. Name one with --step.")
    output.show(options, gap, lambda: log_text.compared(gap))
    return limit is not None and gap.worst_ratio is not None and gap.worst_ratio > 1 + limit


def _parse_percentage(value: str) -> float:
    # A bare 0.05 could mean 5 % or 0.05 %.
    return units.parse_quantity(value, {"%": 0.01}, 0, 1e4, "a percentage with its sign, such as 5%")
