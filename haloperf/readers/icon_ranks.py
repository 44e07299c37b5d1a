"""ICON's tables of single ranks, which `profiling_output` 2 prints and 3 writes to files."""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple

import msgspec

from haloperf.readers import icon, merging, scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import timer_report

# A name of 29 characters touches calls of 6 digits.
_CELLS = re.compile(
    rf"(?P<calls>\d{{1,6}}|\*{{6}}) +(?P<t_min>{icon.DURATION}) +{icon.DURATION} +(?P<t_max>{icon.DURATION})"
    rf" +{icon.DURATION} +(?P<total>\d{{1,9}}\.\d{{5}})$"
)
_BEFORE_CELLS = re.compile(r" *(?P<thread>\d\d?) (?P<indent> *)(?P<name>\S.*)")
_TITLE = re.compile(r"Timer report(?: of PE +(\d{1,7}))?$")
_HEADER = re.compile(r"# calls +t_min +t_average")
_RULE = re.compile(r" *[-_]{20,}")


class _Table(NamedTuple):
    rank: int
    builder: TableBuilder


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[_Table] = []
    next_rank = 0  # A title names the rank of the table after it.
    for line in lines:
        builder = tables[-1].builder if tables else None
        cells = _CELLS.search(line.text)
        if cells and (start := _BEFORE_CELLS.match(line.text[: cells.start()])):
            if not tables:  # Pasted rows have no header.
                tables.append(_Table(next_rank, TableBuilder(line.number)))
                next_rank = 0
            _add_row(tables[-1], start, cells)
        elif title := _TITLE.search(line.text):
            next_rank = int(title[1] or 0)
        elif _HEADER.search(line.text):
            tables.append(_Table(next_rank, TableBuilder(line.number)))
            next_rank = 0
        elif builder and builder.rows and _RULE.fullmatch(line.text):
            builder.close()
        elif builder and not builder.complete:
            builder.skip(line, like_a_row=bool(icon.LIKE_A_ROW.search(line.text)))
    return [_report(table.builder, source) for table in tables if table.builder.rows]


def _add_row(table: _Table, start: re.Match[str], cells: re.Match[str]) -> None:
    name, nested = icon.split_name(start["name"])
    thread = int(start["thread"])
    if "*" in cells["calls"]:
        table.builder.problems.append(f"The calls of {name} overflowed their column.")
    row = timer_report.Row(
        name=f"{name}@{thread}" if thread else name,
        kind="thread" if thread else None,
        depth=_depth(start["indent"]) if nested else 0,
        calls=table_builder.as_count(table_builder.parse_number(cells["calls"])),
        t_min_s=icon.seconds(cells["t_min"]),
        t_max_s=icon.seconds(cells["t_max"]),
    )
    table.builder.add(merging.of_one_rank(row, table.rank, float(cells["total"])))


def _depth(indent: str) -> int | None:
    """Return the depth of a nested row, whose marker stands after 1, 4, 7 or more blanks unless they were lost."""
    depth, remainder = divmod(len(indent) + len("L "), 3)
    return None if remainder else depth


def _report(builder: TableBuilder, source: str) -> timer_report.Report:
    return timer_report.Report(
        source=source,
        format="ICON",
        line=builder.line,
        meaning="Merged from each rank's table. Calls are summed over ranks, and times include children.",
        warnings=builder.warnings(),
        timers=tuple(table_builder.with_parents(_without_lost_tree(builder.rows))),
    )


def _without_lost_tree(rows: list[timer_report.Row]) -> list[timer_report.Row]:
    """Forget the depths of all nested rows if one of them is unknown, since the others may be right by chance."""
    lost = any(row.depth is None for row in rows)
    return [msgspec.structs.replace(row, depth=None) if lost and row.depth else row for row in rows]


LAYOUT: Final = scanning.Layout(("t_average",), icon.LAYOUT.pattern, _read)
