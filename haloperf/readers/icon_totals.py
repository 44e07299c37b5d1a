"""ICON's flat reports of totals over ranks: the short one, and that of the sct library."""

import re
from collections.abc import Sequence
from typing import Final

from haloperf.readers import scanning, table_builder
from haloperf.results import run, timer_report

_ROW = re.compile(rf"[|:]{rf' +({table_builder.NUMBER})' * 4} +({table_builder.NUMBER}|-?nan|NaN)$")
_RANKS = re.compile(r"nprocs += +(\d{1,7})$|tasknum \* threadnum = *(\d{1,7})")


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[tuple[int | None, table_builder.Draft]] = []
    ranks = None
    for line in lines:
        if counted := _RANKS.search(line.text):
            ranks = int(counted[1] or counted[2])
            if tables:
                tables[-1][1].complete = True
        elif "lbe[%]" in line.text:
            tables.append((ranks, table_builder.Draft(line.number)))
            ranks = None
        elif tables and (cells := _ROW.search(line.text)):
            low, mean, high, total = map(float, cells.groups()[:4])
            row = timer_report.Row(
                name=line.text[: cells.start()].strip(),
                depth=None,
                total_min_s=low,
                total_avg_s=mean,
                total_max_s=high,
                total_sum_s=total,
                values={"lbe_percent": table_builder.number(cells[5])},
            )
            tables[-1][1].add(row)
        elif tables and not tables[-1][1].complete:
            tables[-1][1].skip(line, like_a_row=re.search(r" [|:] +\d+\.", line.text))
    return [_report(draft, ranks, source) for ranks, draft in tables if draft.rows]


def _report(draft: table_builder.Draft, ranks: int | None, source: str) -> timer_report.Report:
    draft.complete = True  # These tables have no mark at their end.
    longest = max(draft.rows, key=lambda row: row.total_avg_s or 0)
    ranks = ranks or round(table_builder.quotient(longest.total_sum_s, longest.total_avg_s) or 0) or None
    warnings = draft.warnings()
    if longest.total_max_s and not longest.total_min_s:
        message = f"Some ranks never ran {longest.name}, as I/O ranks do not. They lower every minimum and mean."
        warnings += (run.Caveat(kind="missing-ranks", message=message),)
    return timer_report.Report(
        source=source,
        format="ICON",
        line=draft.line,
        meaning="Totals over ranks, which include children. The report has no calls and no tree.",
        ranks=ranks,
        warnings=warnings,
        timers=tuple(draft.rows),
    )


LAYOUT: Final = scanning.Layout(("lbe[%]",), re.compile(r"lbe\[%\]|[|:]\s+\d+\.\d+\s+\d+\.\d+\s"), _read)
