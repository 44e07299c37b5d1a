"""ICON's flat reports of totals over ranks: the short one, and that of the sct library."""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from haloperf.readers import scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import run, timer_report

# The cells are the minimum, mean, maximum and sum over ranks, and the load balance efficiency.
_ROW = re.compile(rf"[|:]{rf' +({table_builder.NUMBER})' * 4} +({table_builder.NUMBER}|-?nan|NaN)$")
_RANKS = re.compile(r"nprocs += +(\d{1,7})$|tasknum \* threadnum = *(\d{1,7})")
_LIKE_A_ROW = re.compile(r" [|:] +\d+\.")


class _Table(NamedTuple):
    ranks: int | None
    builder: TableBuilder


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[_Table] = []
    next_ranks = None
    for line in lines:
        builder = tables[-1].builder if tables else None
        if rank_count := _RANKS.search(line.text):
            next_ranks = int(rank_count[1] or rank_count[2])
            if builder:
                builder.complete = True
        elif "lbe[%]" in line.text:
            tables.append(_Table(next_ranks, TableBuilder(line.number)))
            next_ranks = None
        elif builder and (cells := _ROW.search(line.text)):
            builder.add(_row(line.text[: cells.start()].strip(), cells))
        elif builder and not builder.complete:
            builder.skip(line, like_a_row=bool(_LIKE_A_ROW.search(line.text)))
    return [_report(table.builder, table.ranks, source) for table in tables if table.builder.rows]


def _row(name: str, cells: re.Match[str]) -> timer_report.Row:
    least, mean, most, total, efficiency = cells.groups()
    return timer_report.Row(
        name=name,
        depth=None,
        total_min_s=float(least),
        total_avg_s=float(mean),
        total_max_s=float(most),
        total_sum_s=float(total),
        values={"lbe_percent": table_builder.parse_number(efficiency)},
    )


def _report(builder: TableBuilder, ranks: int | None, source: str) -> timer_report.Report:
    builder.complete = True  # These tables have no mark at their end.
    longest = max(builder.rows, key=lambda row: row.total_avg_s or 0)
    if not ranks:  # The sum over the mean gives the count, and the longest timer has most digits.
        ranks = round(table_builder.quotient(longest.total_sum_s, longest.total_avg_s) or 0) or None
    warnings = builder.warnings()
    if longest.total_max_s and not longest.total_min_s:
        message = f"Some ranks never ran {longest.name}, as I/O ranks do not. They lower every minimum and mean."
        warnings += (run.Caveat(kind="missing-ranks", message=message),)
    return timer_report.Report(
        source=source,
        format="ICON",
        line=builder.line,
        meaning="Totals over ranks, which include children. The report has no calls and no tree.",
        ranks=ranks,
        warnings=warnings,
        timers=tuple(builder.rows),
    )


LAYOUT: Final = scanning.Layout(("lbe[%]",), re.compile(r"lbe\[%\]|[|:]\s+\d+\.\d+\s+\d+\.\d+\s"), _read)
