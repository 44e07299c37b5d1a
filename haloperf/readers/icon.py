"""ICON's aggregated timer table, of one rank or several."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

import msgspec

from haloperf.readers import scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import timer_report, timer_tree

DURATION: Final = r"(?:\d{1,2}\.\d{4,5}s|\d\dm\d\ds|\d\dh\d\dm|\d\dd\d\dh|>99d|negative)"
LIKE_A_ROW: Final = re.compile(r"^ *L \S+ +\d|\d\.\d{4,5}s\b.*\d\.\d|\dm\d\ds .*\d\.\d")
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_CALLS = r"(?<=\S) +(?P<calls>\d{1,12}|\d\.\dE\+?\d\d)"
_TOTAL = r"\d{1,12}\.\d{3}"
_RANK = r"\d{1,7}"
# The cells after a row's name, in the table of one rank and in that of several.
_CELLS_OF_ONE = re.compile(
    rf"{_CALLS} +(?P<t_min>{DURATION}) +(?P<t_avg>{DURATION}) +(?P<t_max>{DURATION})"
    rf" +(?P<total_min>{_TOTAL}) +(?P<total_max>{_TOTAL}) +(?P<total_avg>{_TOTAL})$"
)
_CELLS_OF_SEVERAL = re.compile(
    rf"{_CALLS} +(?P<t_min>{DURATION}) +\[(?P<t_min_rank>{_RANK})\] +(?P<t_avg>{DURATION})"
    rf" +(?P<t_max>{DURATION}) +\[(?P<t_max_rank>{_RANK})\]"
    rf" +(?P<total_min>{_TOTAL}) +\[(?P<total_min_rank>{_RANK})\]"
    rf" +(?P<total_max>{_TOTAL}) +\[(?P<total_max_rank>{_RANK})\]"
    rf" +(?P<total_avg>{_TOTAL})(?: +(?P<ranks>{_RANK}))?$"
)
_STILL_ACTIVE = re.compile(r"(?<=\S) +(?P<calls><err>) +<still active>")
_HEADER = re.compile(r"name +# calls +t_min +(min rank)?")
_TITLE = re.compile(r"Timer report, ranks (\d{1,7}(?:[-,] ?\d{1,7})*)")
_RULE = re.compile(r" *-{20,}")
_INDENT = 3  # The columns by which a child's name is set in.


class _Place(NamedTuple):
    """Where a row's name stands in its line."""

    name_start: int
    name_to_calls: int


@dataclasses.dataclass
class _Table:
    """A table that is being read. Until it is finished, a row's depth is 1 if it is nested at all."""

    of_several_ranks: bool
    ranks_in_title: int | None
    builder: TableBuilder
    places: list[_Place] = dataclasses.field(default_factory=list)

    def starts_with(self, name: str) -> bool:
        return bool(self.builder.rows) and self.builder.rows[0].name == name


class _Reader:
    """Sorts lines into tables. An I/O rank's table and the workers' may be interleaved, so two can be open."""

    def __init__(self) -> None:
        self.tables: list[_Table] = []
        self._open: dict[bool, _Table] = {}  # By whether it is of several ranks.
        self._latest: _Table | None = None
        self._ranks_in_title: int | None = None

    def take(self, line: scanning.Line) -> None:
        """Read the next line."""
        text = line.text
        latest = self._latest
        if cells := _CELLS_OF_SEVERAL.search(text):
            self._add_row(line, cells, of_several_ranks=True)
        elif cells := _CELLS_OF_ONE.search(text):
            self._add_row(line, cells, of_several_ranks=False)
        elif latest and (cells := _STILL_ACTIVE.search(text)):
            self._add_row(line, cells, of_several_ranks=latest.of_several_ranks)
        elif header := _HEADER.search(text):
            self._begin(line, of_several_ranks=bool(header[1]))
        elif title := _TITLE.search(text):
            self._ranks_in_title = _count_ranks(title[1])
        elif latest and latest.builder.rows and _RULE.fullmatch(text):
            latest.builder.close()
        elif LIKE_A_ROW.search(text):
            table = latest or self._begin(line, of_several_ranks="[" in text)
            table.builder.skip(line, like_a_row=True)
        elif latest and not latest.builder.complete:
            latest.builder.skip(line)

    def _begin(self, line: scanning.Line, *, of_several_ranks: bool) -> _Table:
        table = _Table(of_several_ranks, self._ranks_in_title, TableBuilder(line.number))
        self.tables.append(table)
        self._open[of_several_ranks] = table
        self._latest = table
        return table

    def _add_row(self, line: scanning.Line, cells: re.Match[str], *, of_several_ranks: bool) -> None:
        name, nested = split_name(line.text[: cells.start()])
        table = self._open.get(of_several_ranks)
        # Pasted rows have no header, so only the return of the first timer shows that a new table starts.
        if not table or (not nested and table.starts_with(name)):
            table = self._begin(line, of_several_ranks=of_several_ranks)
        self._latest = table
        depth = 1 if nested else 0
        if cells.re is _STILL_ACTIVE:
            table.builder.add(timer_report.Row(name=name, depth=depth))
            table.builder.problems.append(f"The timer {name} was never stopped, so it has no times.")
        else:
            table.builder.add(_row(name, depth, cells.groupdict()))
        name_start = cells.start() - len(name)
        table.places.append(_Place(name_start, cells.start("calls") - name_start))


def seconds(duration: str) -> float | None:
    """Read a duration such as 0.0123s or 02m05s. From a minute on, ICON has truncated it."""
    if not duration[0].isdigit():  # ICON's words for a time that is out of range.
        return None
    return sum(float(value) * _UNITS_S[unit] for value, unit in re.findall(r"([\d.]+)([smhd])", duration))


def split_name(text: str) -> tuple[str, bool]:
    """Return a name without the tree's marker, and whether it had one."""
    name = text.strip()
    return name.removeprefix("L ").strip(), name.startswith("L ")


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    reader = _Reader()
    for line in lines:
        reader.take(line)
    return [_report(table, source) for table in reader.tables if table.builder.rows]


def _count_ranks(spans: str) -> int:
    """Count the ranks in a list such as 0-7,12."""
    count = 0
    for span in spans.split(","):
        ends = span.split("-")
        count += abs(int(ends[-1]) - int(ends[0])) + 1
    return count


def _row(name: str, depth: int, cells: dict[str, str]) -> timer_report.Row:
    def integer(column: str) -> int | None:
        return int(cells[column]) if cells.get(column) else None

    return timer_report.Row(
        name=name,
        depth=depth,
        ranks=integer("ranks"),
        calls=table_builder.as_count(float(cells["calls"])),
        t_min_s=seconds(cells["t_min"]),
        t_min_rank=integer("t_min_rank"),
        t_avg_s=seconds(cells["t_avg"]),
        t_max_s=seconds(cells["t_max"]),
        t_max_rank=integer("t_max_rank"),
        total_min_s=float(cells["total_min"]),
        total_min_rank=integer("total_min_rank"),
        total_avg_s=float(cells["total_avg"]),
        total_max_s=float(cells["total_max"]),
        total_max_rank=integer("total_max_rank"),
    )


def _report(table: _Table, source: str) -> timer_report.Report:
    ranks = _ranks(table)

    def sum_s(row: timer_report.Row) -> float | None:
        if not table.of_several_ranks:
            return row.total_max_s  # Old versions divide an I/O rank's `total avg` by the count of workers.
        ranks_of_row = row.ranks or ranks
        return row.total_avg_s * ranks_of_row if row.total_avg_s is not None and ranks_of_row else None

    rows = [
        msgspec.structs.replace(row, depth=depth, total_sum_s=sum_s(row))
        for row, depth in zip(table.builder.rows, _depths(table), strict=True)
    ]
    return timer_report.Report(
        source=source,
        format="ICON",
        line=table.builder.line,
        meaning="Calls are summed over ranks, and times include children.",
        ranks=ranks,
        warnings=table.builder.warnings(),
        timers=tuple(table_builder.with_parents(rows)),
    )


def _ranks(table: _Table) -> int | None:
    """Take the rank count from the rows' last column, or else from the title, or else from the calls of `total`."""
    if not table.of_several_ranks:
        return 1
    if stated := max(row.ranks or 0 for row in table.builder.rows) or table.ranks_in_title:
        return stated
    for row in table.builder.rows:
        if row.name == timer_tree.TOTAL_TIMER:
            return int(row.calls or 0) or None  # Each rank calls it once.
    return None


def _depths(table: _Table) -> Sequence[int | None]:
    """Return each row's depth, by its indentation or, if that was stripped, by the padding after its name.

    Pasting may have lost both, and then the depth of every nested row is unknown.
    """
    rows = table.builder.rows
    nested = [bool(row.depth) for row in rows]
    if depths := _depths_from([place.name_start for place in table.places], nested):
        return depths
    paddings = (place.name_to_calls - len(row.name) for row, place in zip(rows, table.places, strict=True))
    # The calls stand in one column, so a name that is set in further is nearer to them.
    if min(paddings) >= _INDENT and (depths := _depths_from([-place.name_to_calls for place in table.places], nested)):
        return depths
    return [None if is_nested else 0 for is_nested in nested]


def _depths_from(offsets: Sequence[int], nested: Sequence[bool]) -> list[int] | None:
    """Turn the offsets of the names into depths, or return None if they do not agree with the tree's markers."""
    top_offsets = {offset for offset, is_nested in zip(offsets, nested, strict=True) if not is_nested}
    if len(top_offsets) != 1:
        return None
    [top_offset] = top_offsets
    depths = []
    for offset, is_nested in zip(offsets, nested, strict=True):
        depth, remainder = divmod(offset - top_offset, _INDENT)
        if remainder or (depth > 0) != is_nested:
            return None
        depths.append(depth)
    return depths


LAYOUT: Final = scanning.Layout(
    anchors=("# calls", "L integrate_nh", "L nh_solve"),
    # This finds a duration by its last letter, which is quicker than trying every digit.
    pattern=re.compile(r"s(?:(?<=\.\d{4}s)|(?<=\.\d{5}s)|(?<=m\d\ds))\s"),
    read=_read,
)
