"""GT4Py's metrics per program, as text or JSON. A row's times are its `total`, or else its `compute`."""

import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec

from haloperf.readers import scanning, table_builder
from haloperf.results import run, timer_report

_HEADER = re.compile(r"\bprogram((?:\s+\w+\s+\+/-)+)")
_KEY = re.compile(r"[\w.]+(?:<[^<>]*>(?:#\d+)?\[[^\]]*\]|\[[^\]]*\])")
_CELL = re.compile(r"\d\.\d{4,5}e[+-]\d\d|nan|N/A")
_MEANING = "One process. total is the Python call, and compute the kernels with a sync. Means include the first call."

_Samples = dict[str, list[run.Seconds]]


def from_json(document: Mapping[str, Any], source: str, *, complete: bool) -> timer_report.Report | None:
    """Return None if the document is something else."""
    if not any(map(_KEY.fullmatch, document)):
        return None
    draft = table_builder.Draft(None, complete=complete)
    for key, entry in document.items():
        try:
            metrics = msgspec.convert(entry.get("metrics", entry), _Samples)
        except (msgspec.ValidationError, AttributeError) as error:
            draft.doubts.append(f"Left out {key}, which does not hold lists of seconds: {error}.")
        else:
            # The last sample of a cut file may be cut too.
            cut = not complete and key == next(reversed(list(document)))
            draft.rows.append(
                _row_of_samples(key, {name: times[: -1 if cut else None] for name, times in metrics.items()})
            )
    return _report(draft, source) if draft.rows else None


def _row_of_samples(key: str, metrics: _Samples) -> timer_report.Row:
    values: dict[str, float | None] = {}
    for name, times in metrics.items():
        if times:
            values[f"{name}_mean_s"] = statistics.fmean(times)
            values[f"{name}_std_s"] = statistics.stdev(times) if times[1:] else None
            values[f"{name}_steady_s"] = statistics.fmean(times[1:]) if times[1:] else None
    kind = _shown(values)
    times = metrics.get(kind or "") or []
    total_s = sum(times) if times else None
    return timer_report.Row(
        name=key,
        kind=kind,
        calls=len(times),
        t_min_s=min(times, default=None),
        t_avg_s=values.get(f"{kind}_mean_s"),
        t_max_s=max(times, default=None),
        total_sum_s=total_s,
        values=values,
    )


def _shown(values: Mapping[str, float | None]) -> str | None:
    return next((name for name in ("total", "compute") if values.get(f"{name}_mean_s") is not None), None)


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[table_builder.Draft] = []
    columns: list[str] = []
    for line in lines:
        if header := _HEADER.search(line.text):
            columns = [f"{name}_{what}_s" for name in header[1].split()[::2] for what in ("mean", "std")]
            tables.append(table_builder.Draft(line.number))
        elif tables:
            key, *cells = line.text.rsplit(maxsplit=len(columns))
            if len(cells) == len(columns) and all(map(_CELL.fullmatch, cells)):
                values = dict(zip(columns, map(table_builder.number, cells), strict=True))
                kind = _shown(values)
                tables[-1].add(
                    timer_report.Row(name=key.strip(), kind=kind, t_avg_s=values.get(f"{kind}_mean_s"), values=values)
                )
            else:
                tables[-1].skip(line, like_a_row=_KEY.match(line.text.lstrip()))
    for draft in tables:
        draft.complete = True  # The table has no mark at its end.
    return [_report(draft, source) for draft in tables if draft.rows]


def _report(draft: table_builder.Draft, source: str) -> timer_report.Report:
    rows, warnings = tuple(draft.rows), draft.warnings()
    return timer_report.Report(
        source=source, format="GT4Py", line=draft.line, meaning=_MEANING, warnings=warnings, timers=rows
    )


LAYOUT: Final = scanning.Layout(("+/-",), re.compile(r"program\s+\w+\s+\+/-|\]\s+(?:\d\.\d{4,5}e|N/A)"), _read)
