"""ICON's tables of single ranks, which `profiling_output` 2 prints and 3 writes to files."""

import re
from collections.abc import Sequence
from typing import Final

import msgspec

from haloperf.readers import icon, merging, scanning, table_builder
from haloperf.results import timer_report

# A name of 29 characters touches calls of 6 digits.
_CELLS = re.compile(
    rf"(\d{{1,6}}|\*{{6}}) +({icon.SPELLED}) +({icon.SPELLED}) +({icon.SPELLED}) +{icon.SPELLED} +(\d{{1,9}}\.\d{{5}})$"
)
_START = re.compile(r" *(\d\d?) ( *)(\S.*)")
_TITLE = re.compile(r"Timer report(?: of PE +(\d{1,7}))?$")
_HEADER = re.compile(r"# calls +t_min +t_average")


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[tuple[int, table_builder.Draft]] = []
    titled: list[int] = []
    for line in lines:
        draft = tables[-1][1] if tables else None
        if (cells := _CELLS.search(line.text)) and (start := _START.match(line.text[: cells.start()])):
            if not draft:
                tables.append((titled.pop() if titled else 0, draft := table_builder.Draft(line.number)))
            draft.add(_row(start, cells, tables[-1][0], draft))
        elif title := _TITLE.search(line.text):
            titled = [int(title[1] or 0)]
        elif _HEADER.search(line.text):
            tables.append((titled.pop() if titled else 0, table_builder.Draft(line.number)))
        elif draft and draft.rows and re.fullmatch(r" *[-_]{20,}", line.text):
            draft.close()
        elif draft and not draft.complete:
            draft.skip(line, like_a_row=icon.LIKE_A_ROW.search(line.text))
    return [
        timer_report.Report(
            source=source,
            format="ICON",
            line=draft.line,
            meaning="Merged from each rank's table. Calls are summed over ranks, and times include children.",
            warnings=draft.warnings(),
            timers=tuple(table_builder.with_parents(_without_lost_tree(draft.rows))),
        )
        for _, draft in tables
        if draft.rows
    ]


def _row(start: re.Match[str], cells: re.Match[str], rank: int, draft: table_builder.Draft) -> timer_report.Row:
    (name, nested), thread = icon.split_name(start[3]), int(start[1])
    depth, rest = divmod(len(start[2]) + 2, 3)
    if "*" in cells[1]:
        draft.doubts.append(f"The calls of {name} overflowed their column.")
    row = timer_report.Row(
        name=f"{name}@{thread}" if thread else name,
        kind="thread" if thread else None,
        depth=(None if rest else depth) if nested else 0,
        calls=table_builder.count(table_builder.number(cells[1])),
        t_min_s=icon.seconds(cells[2]),
        t_max_s=icon.seconds(cells[4]),
    )
    return merging.of_one_rank(row, rank, float(cells[5]))


def _without_lost_tree(rows: list[timer_report.Row]) -> list[timer_report.Row]:
    lost = any(row.depth is None for row in rows)
    return [msgspec.structs.replace(row, depth=None) if lost and row.depth else row for row in rows]


LAYOUT: Final = scanning.Layout(("t_average",), icon.LAYOUT.pattern, _read)
