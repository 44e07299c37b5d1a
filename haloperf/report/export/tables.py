"""Timer reports and other tables as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

from haloperf.results import timer_report

_REPORT_COLUMNS = ("source", "format", "line", "mode", "transport", "ranks", "steps", "warmup", "device")
_ROW_COLUMNS = [name for name in timer_report.Row.__struct_fields__ if name not in ("ranks", "totals_s", "values")]
_LAST_COLUMNS = ("meaning", "measured", "modelled")


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Spell rows as CSV that is safe to open in a spreadsheet."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_without_formula, row) for row in rows)
    return text.getvalue().removesuffix("\n")


def report_rows(reports: Sequence[timer_report.Report]) -> list[list[object]]:
    """Return the titles, then one row per timer and report, in seconds. A format's own columns follow those."""
    all_rows = [row for report in reports for row in report.timers]
    format_columns = list(dict.fromkeys(name for row in all_rows for name in row.values))
    table: list[list[object]] = [[*_REPORT_COLUMNS, *_ROW_COLUMNS, *format_columns, *_LAST_COLUMNS]]
    for report in reports:
        first_cells = [getattr(report, name) for name in _REPORT_COLUMNS]
        last_cells = [getattr(report, name) for name in _LAST_COLUMNS]
        for row in report.timers:
            timer_cells = [getattr(row, name) for name in _ROW_COLUMNS]
            format_cells = [row.values.get(name) for name in format_columns]
            table.append([*first_cells, *timer_cells, *format_cells, *last_cells])
    return table


def _without_formula(value: object) -> object:
    """Keep a spreadsheet from running text as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
