"""The timer report that icon4py's own driver logs at the end of a run."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Final

from haloperf.readers import merging, scanning
from haloperf.readers.table_builder import NUMBER, TableBuilder
from haloperf.results import timer_report

_HEADING = re.compile(r"\| *timer name *\| *no\. of times called *\|")
# The name, the calls, and a call's mean, deviation, minimum and maximum. Older versions lack the share at the end.
_TIME = rf" *({NUMBER}) *\|"
_ROW = re.compile(rf"\|([^|]+)\| *(\d{{1,18}}) *\|{_TIME * 4}(?: *(?:{NUMBER}|n/a) *\|)?$")
_NOT_STARTED = re.compile(r"\|([^|]+)\| *not started *\|")
_WALL = re.compile(rf"total wall-clock time of the simulation: +({NUMBER}) s")
_OTHER_LINES = re.compile(r"ICON4Py timer report|-{20}|timed regions total")
_LIKE_A_ROW = re.compile(r"\|[^|]+\| *\d+ *\|")
_RANKS = re.compile(r"\brank=\d+/(\d{1,8}) \[")  # It starts the driver's warnings and debug lines.


@dataclasses.dataclass
class _Table:
    """The table of one rank. One that `ends_with_wall_time` is cut off without it."""

    rank: int
    builder: TableBuilder
    ends_with_wall_time: bool
    wall_s: float | None = None
    names: set[str] = dataclasses.field(default_factory=set)


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[_Table] = []
    open_tables: list[_Table] = []  # Ranks that share an output without a prefix may write theirs at once.
    follows_other_output = False
    ranks = None
    for line in lines:
        if stated := _RANKS.search(line.text):
            ranks = int(stated[1])
        if _HEADING.search(line.text):
            tables.append(_Table(line.task or 0, TableBuilder(line.number), "% of wall time" in line.text))
            earlier = [] if follows_other_output else open_tables
            open_tables = [*(table for table in earlier if table.wall_s is None), tables[-1]]
            follows_other_output = False
        elif open_tables and not _took(line, open_tables):
            follows_other_output = True
    return [_report(table, ranks, source) for table in tables if any(row.calls for row in table.builder.rows)]


def _took(line: scanning.Line, tables: Sequence[_Table]) -> bool:
    """Give a line to the first of some tables that still lacks it. Tell whether it is a line of a table."""
    if row := _row(line.text):
        table = next((table for table in tables if row.name not in table.names), tables[-1])
        table.names.add(row.name)
        table.builder.add(row)
        return True
    if wall := _WALL.search(line.text):
        table = next((table for table in tables if table.wall_s is None), tables[-1])
        table.wall_s = float(wall[1])
        return True
    if _LIKE_A_ROW.search(line.text):
        if tables[-1].wall_s is None:
            tables[-1].builder.skip(line, like_a_row=True)
        return True
    return bool(_OTHER_LINES.search(line.text))


def _row(text: str) -> timer_report.Row | None:
    """Read a row, or return None if the line is something else."""
    if unused := _NOT_STARTED.search(text):
        return timer_report.Row(name=unused[1].strip(), kind="region", calls=0)
    cells = _ROW.search(text)
    if not cells:
        return None
    mean_s, deviation_s, least_s, most_s = map(float, cells.groups()[2:])
    return timer_report.Row(
        name=cells[1].strip(),
        kind="region",
        calls=int(cells[2]),
        t_min_s=least_s,
        t_avg_s=mean_s,
        t_max_s=most_s,
        values={"t_std_s": deviation_s},
    )


def _report(table: _Table, ranks: int | None, source: str) -> timer_report.Report:
    table.builder.complete = table.wall_s is not None or not table.ends_with_wall_time
    return timer_report.Report(
        source=source,
        format="icon4py",
        line=table.builder.line,
        meaning="Times are the host's, on the ranks that logged them, which is rank 0 alone by default.",
        ranks=ranks or None,
        wall_s=table.wall_s,
        warnings=table.builder.warnings(),
        timers=tuple(
            merging.of_one_rank(row, table.rank, (row.calls or 0) * (row.t_avg_s or 0)) for row in table.builder.rows
        ),
    )


LAYOUT: Final = scanning.Layout(
    ("no. of times called",), re.compile(r"no\. of times called|\|\s*\d+\.\d{8}\s*\|"), _read
)
