"""Printing a result with its warnings."""

import argparse
import logging
from collections.abc import Callable, Iterable

from haloperf import documents, units
from haloperf.results import run

_log = logging.getLogger(__name__)


def add_format(parser: argparse.ArgumentParser) -> None:
    """Declare `--format`."""
    parser.add_argument("--format", choices=("text", "json"), default="text", help="(default: text)")


def warn(caveats: Iterable[run.Caveat]) -> None:
    """Send warnings to stderr."""
    for caveat in caveats:
        _log.warning("%s", units.printable(caveat.message))


def show(options: argparse.Namespace, result: object, as_text: Callable[[], Iterable[str]]) -> None:
    """Print a result in the chosen format. `as_text` is called only if that is text."""
    print(documents.as_json(result) if options.format == "json" else "\n".join(as_text()))
