"""Vernier's default and drhook tables, collated or one file per rank."""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from haloperf.readers import drhook, merging, scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import timer_report

_CELL = rf" +(-?{table_builder.NUMBER})"
_DEFAULT = re.compile(rf" *(\S.*?)@(\d{{1,5}}){_CELL * 3} +(\d{{1,18}})")
_DRHOOK = re.compile(rf" *\d+ +\S+ +\S+{_CELL * 2} +(\d{{1,18}}){_CELL * 2} +(\S.*)@(\d{{1,5}})")
_TASK = re.compile(r"Task \d+ of (\d{1,8}) *: MPI rank ID (\d{1,8})")
_HEADING = re.compile(r"Self \(s\) +Total|% Time +Cumul")
_LIKE_A_ROW = re.compile(r"@\d+( |$)|^ *\d+ +\d+\.\d{3} ")


class _Table(NamedTuple):
    """The table of one rank. In the oldest layout the total is the third of a row's times, and not the second."""

    rank: int
    ranks: int | None
    oldest_layout: bool
    builder: TableBuilder


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[_Table] = []
    task: re.Match[str] | None = None
    for line in (line for is_dr_hooks, line in drhook.marked(lines) if not is_dr_hooks):
        if "MPI rank ID" in line.text:
            task = _TASK.search(line.text)
        elif _HEADING.search(line.text):
            rank = int(task[2]) if task else _rank_in_name(source) + len(tables)
            ranks = int(task[1]) if task else None
            tables.append(_Table(rank, ranks, "Total (raw)" in line.text, TableBuilder(line.number)))
            task = None
        elif tables and (row := _row(line.text, tables[-1])):
            tables[-1].builder.add(row)
        elif tables:
            tables[-1].builder.skip(line, like_a_row=bool(_LIKE_A_ROW.search(line.text)))
    return [_report(table, source) for table in tables if table.builder.rows]


def _rank_in_name(source: str) -> int:
    """Return the rank at the end of a file's name, or 0. Before Vernier 0.4.1, only the name has it."""
    suffix = re.search(r"-(\d{1,8})(?:\.gz)?$", source)
    return int(suffix[1]) if suffix else 0


def _report(table: _Table, source: str) -> timer_report.Report:
    table.builder.complete = True  # The table has no mark at its end.
    return timer_report.Report(
        source=source,
        format="Vernier",
        line=table.builder.line,
        meaning="Merged from each rank's thread 0; other threads are rows with an @. Totals include children.",
        ranks=table.ranks,
        warnings=table.builder.warnings(),
        timers=tuple(table.builder.rows),
    )


def _row(text: str, table: _Table) -> timer_report.Row | None:
    """Read a row of either layout, or return None if the line is something else."""
    if "@" not in text:
        return None
    if cells := _DRHOOK.fullmatch(text):
        self_s, total_s, calls, _, per_call_ms, name, thread = cells.groups()
        t_avg_s = float(per_call_ms) / 1e3
    elif cells := _DEFAULT.fullmatch(text):
        name, thread, self_s, second_s, third_s, calls = cells.groups()
        total_s = third_s if table.oldest_layout else second_s
        t_avg_s = None
    else:
        return None
    row = timer_report.Row(
        name=f"{name}@{thread}" if int(thread) else name,
        depth=None,
        kind="thread" if int(thread) else "region",
        calls=int(calls),
        t_avg_s=t_avg_s,
        self_avg_s=float(self_s),
    )
    return merging.of_one_rank(row, table.rank, float(total_s))


LAYOUT: Final = scanning.Layout(("Self (s)", "Routine@"), re.compile(r"@\d+(?:\s|$)"), _read)
