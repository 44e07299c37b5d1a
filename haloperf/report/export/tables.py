"""Results for other programs to read."""

import csv
import io
from collections.abc import Iterable, Sequence

from haloperf.results import timer_report

_REPORT_COLUMNS = ("source", "format", "line", "mode", "transport", "ranks", "steps", "warmup", "device")
_ROW_COLUMNS = [name for name in timer_report.Row.__struct_fields__ if name not in ("ranks", "totals_s", "values")]
_LAST_COLUMNS = ("meaning", "measured", "modelled")


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Spell rows for a spreadsheet."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue().removesuffix("\n")


def report_rows(reports: Sequence[timer_report.Report]) -> list[list[object]]:
    """Return the titles, then one row per timer and report, in seconds. A format's own columns come last."""
    further = list(dict.fromkeys(name for timers in reports for row in timers.timers for name in row.values))
    rows: list[list[object]] = [[*_REPORT_COLUMNS, *_ROW_COLUMNS, *further, *_LAST_COLUMNS]]
    for timers in reports:
        before, after = ([getattr(timers, name) for name in names] for names in (_REPORT_COLUMNS, _LAST_COLUMNS))
        for row in timers.timers:
            rows.append(
                [*before, *(getattr(row, name) for name in _ROW_COLUMNS), *map(row.values.get, further), *after]
            )
    return rows


def _inert(value: object) -> object:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
