"""Vernier's default and drhook tables, collated or one file per rank."""

import re
from collections.abc import Sequence
from typing import Final

from haloperf.readers import merging, scanning, table_builder
from haloperf.results import timer_report

_CELL = rf" +(-?{table_builder.NUMBER})"
_DEFAULT = re.compile(rf" *(\S.*?)@(\d{{1,5}}){_CELL * 3} +(\d{{1,18}})")
_DRHOOK = re.compile(rf" *\d+ +\S+ +\S+{_CELL * 2} +(\d{{1,18}}){_CELL * 2} +(\S.*)@(\d{{1,5}})")
_TASK = re.compile(r"Task \d+ of (\d{1,8}) *: MPI rank ID (\d{1,8})")
_HEADING = re.compile(r"Self \(s\) +Total|% Time +Cumul")


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[tuple[int, int | None, table_builder.Draft]] = []
    task: re.Match[str] | None = None
    oldest = False
    for line in lines:
        if "MPI rank ID" in line.text:
            task = _TASK.search(line.text)
        elif _HEADING.search(line.text):
            # Before 0.4.1 only the file's name has the rank.
            suffix = re.search(r"-(\d{1,8})$", source)
            rank = int(task[2]) if task else len(tables) + int(suffix[1] if suffix else 0)
            tables.append((rank, int(task[1]) if task else None, table_builder.Draft(line.number)))
            task, oldest = None, "Total (raw)" in line.text
        elif tables and (row := _row(line.text, tables[-1][0], oldest=oldest)):
            tables[-1][2].add(row)
        elif tables:
            tables[-1][2].skip(line, like_a_row=re.search(r"@\d+( |$)|^ *\d+ +\d+\.\d{3} ", line.text))
    for _, _, draft in tables:
        draft.complete = True  # The table has no mark at its end.
    return [
        timer_report.Report(
            source=source,
            format="Vernier",
            line=draft.line,
            meaning="Merged from each rank's thread 0; other threads are rows with an @. Totals include children.",
            ranks=ranks,
            warnings=draft.warnings(),
            timers=tuple(draft.rows),
        )
        for _, ranks, draft in tables
        if draft.rows
    ]


def _row(text: str, rank: int, *, oldest: bool) -> timer_report.Row | None:
    t_avg_s = None
    if "@" not in text:
        return None
    if cells := _DRHOOK.fullmatch(text):
        self_s, total_s, calls, _, per_call_ms, name, thread = cells.groups()
        t_avg_s = float(per_call_ms) / 1e3
    elif cells := _DEFAULT.fullmatch(text):
        name, thread, self_s, total_s, third, calls = cells.groups()
        total_s = third if oldest else total_s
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
    return merging.of_one_rank(row, rank, float(total_s))


LAYOUT: Final = scanning.Layout(("Self (s)", "Routine@"), re.compile(r"@\d+(?:\s|$)"), _read)
