"""LFRic's timer.txt, and the table of a single rank that it writes into that rank's log."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Final

from haloperf.readers import merging, scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import timer_report

_MEAN, _SUM, _LOCAL, _CALLS = "mean time(s)", "total time(s)", "time(s)", "No. calls"
_USUAL_COLUMNS = ("Routine", "min time(s)", _MEAN, "max time(s)", _CALLS, "%time", "time per call(s)")
_RANK = re.compile(r":P(\d{1,8}):")  # In the prefix of LFRic's log.
_MEANINGS = {
    _MEAN: "Totals are over ranks, and calls are rank 0's. Timers overlap, so they do not add up.",
    _SUM: "Totals are sums over ranks. Timers overlap, so they do not add up.",
    _LOCAL: "Merged from each rank's table. Timers overlap, so they do not add up.",
}


@dataclasses.dataclass
class _Table:
    """`total` is the title of the column with the total, which tells the layout."""

    columns: Sequence[str]
    total: str
    rank: int
    builder: TableBuilder


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables = [_Table(_USUAL_COLUMNS, _MEAN, 0, TableBuilder(None))]  # For rows without their heading.
    for line in lines:
        table = tables[-1]
        prefix, *cells = (cell.strip() for cell in line.text.split("||"))
        if heading := _heading(prefix, cells, line):
            tables.append(heading)
        elif len(cells) == len(table.columns) + 1 and (row := _row(cells[:-1], table)):
            table.builder.add(row)
            table.builder.line = table.builder.line or line.number
        elif table.builder.line:
            table.builder.skip(line, like_a_row=bool(cells) and any(map(str.isdigit, "".join(cells))))
    return [_report(table, source) for table in tables if table.builder.rows]


def _heading(prefix: str, cells: Sequence[str], line: scanning.Line) -> _Table | None:
    titles = [" ".join(cell.strip("=").split()) for cell in cells[:-1]]
    total = next((title for title in titles if title in _MEANINGS), None)
    if not total or titles[0] != "Routine":
        return None
    rank = _RANK.search(prefix)
    return _Table(titles, total, int(rank[1]) if rank else line.task or 0, TableBuilder(line.number))


def _row(cells: Sequence[str], table: _Table) -> timer_report.Row | None:
    """Read a row, or return None if it lacks its name, its total or its calls."""
    name = cells[0]
    numbers = dict(zip(table.columns, map(table_builder.parse_number, cells), strict=True))
    total_s = numbers[table.total]
    calls = table_builder.as_count(numbers.get(_CALLS))
    if not name or numbers["Routine"] is not None or total_s is None or calls is None:
        return None
    if table.total == _SUM:
        # Rank 0's calls do not go with a sum over an unknown number of ranks.
        return timer_report.Row(name=name, depth=None, kind="region", total_sum_s=total_s, values={"calls_0": calls})
    if table.total == _LOCAL:
        row = timer_report.Row(name=name, depth=None, kind="region", calls=calls)
        return merging.of_one_rank(row, table.rank, total_s)
    return _over_ranks(name, calls, numbers)


def _over_ranks(name: str, calls: float, numbers: Mapping[str, float | None]) -> timer_report.Row | None:
    least_s, mean_s, most_s = (numbers.get(title) for title in _USUAL_COLUMNS[1:4])
    if least_s is None or most_s is None:
        return None
    return timer_report.Row(
        name=name,
        depth=None,
        kind="region",
        calls=calls,
        t_avg_s=table_builder.quotient(mean_s, calls),
        total_min_s=least_s,
        total_avg_s=mean_s,
        total_max_s=most_s,
        values={"percent": numbers.get("%time")},
    )


def _report(table: _Table, source: str) -> timer_report.Report:
    table.builder.complete = True  # The table has no mark at its end.
    if table.total == _SUM:
        table.builder.problems.append("This older table sums its times over all ranks, and does not say how many.")
    return timer_report.Report(
        source=source,
        format="LFRic",
        line=table.builder.line,
        meaning=_MEANINGS[table.total],
        sums_calls=table.total == _LOCAL,
        warnings=table.builder.warnings(),
        timers=tuple(table.builder.rows),
    )


LAYOUT: Final = scanning.Layout(("call(s)",), re.compile(r"\|\|\s*\d+\.\d+\s*\|\|"), _read)
