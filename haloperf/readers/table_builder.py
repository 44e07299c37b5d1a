"""A table while it is being read, and what all readers do to cells and trees."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Final

import msgspec

from haloperf import units
from haloperf.readers.scanning import Line
from haloperf.results import run, timer_report

NUMBER: Final = r"(?:\d{1,20}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][+-]?\d{1,2})?"
DEEPEST: Final = 100
_QUOTED, _QUOTE_WIDTH = 3, 60


@dataclasses.dataclass
class Draft:
    """`complete` says that the table's end was seen."""

    line: int | None
    rows: list[timer_report.Row] = dataclasses.field(default_factory=list)
    complete: bool = False
    doubts: list[str] = dataclasses.field(default_factory=list)
    _unread: list[Line] = dataclasses.field(default_factory=list)
    _since_last_row: list[Line] = dataclasses.field(default_factory=list)

    def add(self, row: timer_report.Row) -> None:
        """Append a row. The lines before it were inside the table."""
        self.close()
        self.complete = False
        self.rows.append(row)

    def skip(self, line: Line, *, like_a_row: object = False) -> None:
        """Note a line that was not read. Unless it is like a row, it counts only once the table goes on after it."""
        if like_a_row:
            self._unread.append(line)
        elif any(map(str.isdigit, line.text)):
            self._since_last_row.append(line)

    def close(self) -> None:
        """Note the table's end."""
        self._unread += self._since_last_row
        self._since_last_row, self.complete = [], True

    def warnings(self) -> tuple[run.Caveat, ...]:
        """Say what was not read."""
        found = [run.Caveat(kind="unknown-value", message=doubt) for doubt in self.doubts[:_QUOTED]]
        if unread := sorted(self._unread):
            quotes = (f"line {line.number} '{' '.join(line.text.split())[:_QUOTE_WIDTH]}'" for line in unread[:_QUOTED])
            count = units.counted(len(unread), "line")
            message = f"Left out {count} in the table that could not be read as a row: {', '.join(quotes)}."
            found.append(run.Caveat(kind="unread-lines", message=message))
        if not self.complete:
            found.append(run.Caveat(kind="cut-off", message="The table's end is missing, so it may be cut off."))
        return tuple(found)


def number(text: str) -> float | None:
    """Read a cell. Dashes, nan and the like mean unknown."""
    return abs(float(text)) if re.fullmatch(rf"-0|{NUMBER}", text) else None


def count(value: float | None) -> float | None:
    """Make a whole number print as one."""
    return int(value) if value is not None and value == int(value) < 2**53 else value


def quotient(total: float | None, calls: float | None) -> float | None:
    """Divide, if both are known."""
    return total / calls if total is not None and calls else None


def with_parents(rows: Iterable[timer_report.Row]) -> Iterator[timer_report.Row]:
    """Name each row's parent from the depths. It stays unknown where the parent's row is missing."""
    path: dict[int, str] = {}
    for row in rows:
        if row.depth is not None:
            path = {depth: name for depth, name in path.items() if depth < row.depth} | {row.depth: row.name}
        yield (
            msgspec.structs.replace(row, parent=path.get(row.depth - 1), depth=min(row.depth, DEEPEST))
            if row.depth
            else row
        )
