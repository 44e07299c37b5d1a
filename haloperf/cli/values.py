"""Parsers for the values of options, which argparse calls with the text that the user typed."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from haloperf.results import faults

_Number = TypeVar("_Number", int, float)
_Value = TypeVar("_Value")


def within(kind: Callable[[str], _Number], low: _Number, high: _Number) -> Callable[[str], _Number]:
    """Return a parser of numbers from `low` to `high`."""
    noun = "a whole number" if isinstance(low, int) else "a number"

    def parse(text: str) -> _Number:
        try:
            value = kind(text)
        except ValueError:
            value = None
        if value is None or not low <= value <= high:
            raise argparse.ArgumentTypeError(f"expected {noun} from {low:,} to {high:,}, got {text!r}")
        return value

    return parse


def parsed(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    """Wrap a parser so that users see the message of its ValueError, which argparse would drop."""

    def checked(text: str) -> _Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{error}, got {text!r}") from error

    return checked


def text(value: str) -> str:
    """Accept a name or path that can be stored in JSON and NetCDF."""
    if not value or not value.isprintable():
        raise argparse.ArgumentTypeError(f"expected a name or path of printable UTF-8 text, got {value!r}")
    return value


def name_or_path(value: str) -> str:
    """Accept a name or path, and expand a leading ~, which the shell leaves alone in `--option=~/file`."""
    return os.path.expanduser(text(value))  # noqa: PTH111 - Path would also drop the ./ that tells a file from a name.


def fault(value: str) -> str:
    """Accept one KEY=VALUE of `--inject`."""
    faults.parse([value])
    return "".join(value.split())


def path(value: str) -> Path:
    """Accept a path."""
    return Path(name_or_path(value))


def add_inject(parser: argparse.ArgumentParser, purpose: str) -> None:
    """Declare `--inject`. Its help starts with `purpose`."""
    examples = ", ".join(f"{key}={example}" for key, example in faults.EXAMPLES.items())
    meaning = f"{purpose}; repeatable: {examples}"
    parser.add_argument("--inject", type=fault, action="append", default=[], metavar="KEY=VALUE", help=meaning)
