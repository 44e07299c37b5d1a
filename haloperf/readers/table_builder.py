"""Building a table row by row, and the handling of cells and trees that all readers share."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

import msgspec

from haloperf import units
from haloperf.readers.scanning import Line
from haloperf.results import run, timer_report

NUMBER: Final = r"(?:\d{1,20}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][+-]?\d{1,2})?"
DEEPEST: Final = 100
_NUMBER_CELL = re.compile(rf"-0|{NUMBER}")
_MOST_QUOTES = 3
_QUOTE_WIDTH = 60
_LARGEST_EXACT_COUNT = 2**53


@dataclasses.dataclass
class TableBuilder:
    """A table while it is being read, with all that could not be read.

    `line` is where the table starts, and `complete` says that its end was seen. Each of the `problems` is a sentence
    about a value that is missing or in doubt.
    """

    line: int | None
    rows: list[timer_report.Row] = dataclasses.field(default_factory=list)
    complete: bool = False
    problems: list[str] = dataclasses.field(default_factory=list)
    _unread: list[Line] = dataclasses.field(default_factory=list)
    _since_last_row: list[Line] = dataclasses.field(default_factory=list)

    def add(self, row: timer_report.Row) -> None:
        """Append a row. This shows that the lines which were skipped before it are inside the table."""
        self._count_skipped_lines()
        self.complete = False
        self.rows.append(row)

    def skip(self, line: Line, *, like_a_row: bool = False) -> None:
        """Note a line that was not read. Unless it is like a row, it counts only once the table goes on after it."""
        if like_a_row:
            self._unread.append(line)
        elif any(map(str.isdigit, line.text)):
            self._since_last_row.append(line)

    def close(self) -> None:
        """Note that the mark at the table's end was seen."""
        self._count_skipped_lines()
        self.complete = True

    def warnings(self) -> tuple[run.Caveat, ...]:
        """Return warnings about the values and lines that were not read, and about a missing end."""
        caveats = [run.Caveat(kind="unknown-value", message=problem) for problem in self.problems[:_MOST_QUOTES]]
        if unread := sorted(self._unread):
            quotes = ", ".join(map(_quoted, unread[:_MOST_QUOTES]))
            count = units.counted(len(unread), "line")
            message = f"Left out {count} in the table that could not be read as a row: {quotes}."
            caveats.append(run.Caveat(kind="unread-lines", message=message))
        if not self.complete:
            caveats.append(run.Caveat(kind="cut-off", message="The table's end is missing, so it may be cut off."))
        return tuple(caveats)

    def _count_skipped_lines(self) -> None:
        self._unread += self._since_last_row
        self._since_last_row = []


def parse_number(text: str) -> float | None:
    """Read a cell that holds a number which is not negative. Dashes, nan and the like give None."""
    return abs(float(text)) if _NUMBER_CELL.fullmatch(text) else None


def as_count(value: float | None) -> float | None:
    """Turn a whole number into an int, so that it prints as one."""
    if value is not None and value == int(value) and value < _LARGEST_EXACT_COUNT:
        return int(value)
    return value


def quotient(total: float | None, calls: float | None) -> float | None:
    """Divide a total by its calls, or return None if either is unknown or there are no calls."""
    return total / calls if total is not None and calls else None


def json_list(document: Mapping[str, Any], key: str) -> list[Any]:
    """Return the list that a JSON object has under a key, or an empty one if it has anything else there."""
    entries = document.get(key)
    return entries if isinstance(entries, list) else []


def with_parents(rows: Iterable[timer_report.Row]) -> Iterator[timer_report.Row]:
    """Name each row's parent from the depths. It stays unknown where the parent's row is missing."""
    ancestors: dict[int, str] = {}
    for row in rows:
        if row.depth is not None:
            ancestors = {depth: name for depth, name in ancestors.items() if depth < row.depth}
            ancestors[row.depth] = row.name
        if row.depth:
            yield msgspec.structs.replace(row, parent=ancestors.get(row.depth - 1), depth=min(row.depth, DEEPEST))
        else:
            yield row


def _quoted(line: Line) -> str:
    text = " ".join(line.text.split())
    return f"line {line.number} '{text[:_QUOTE_WIDTH]}'"
