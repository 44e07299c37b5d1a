"""GT4Py's metrics per program, as text or JSON. A row's times are its `total`, or else its `compute`."""

import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec

from haloperf.readers import scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import run, timer_report

_HEADER = re.compile(r"\bprogram((?:\s+\w+\s+\+/-)+)")
_KEY = re.compile(r"[\w.]+(?:<[^<>]*>(?:#\d+)?\[[^\]]*\]|\[[^\]]*\])")
_CELL = re.compile(r"\d\.\d{4,5}e[+-]\d\d|nan|N/A")
_MEANING = "One process. total is the Python call, and compute the kernels with a sync. Means include the first call."

_Samples = dict[str, list[run.Seconds]]


def from_json(document: Mapping[str, Any], source: str, *, complete: bool) -> timer_report.Report | None:
    """Read the JSON form, or return None if the document is something else. A cut file is not `complete`."""
    if not any(map(_KEY.fullmatch, document)):
        return None
    builder = TableBuilder(None, complete=complete)
    last_key = list(document)[-1]
    for key, entry in document.items():
        try:
            metrics = msgspec.convert(entry.get("metrics", entry), _Samples)
        except (msgspec.ValidationError, AttributeError) as error:
            builder.problems.append(f"Left out {key}, which does not hold lists of seconds: {error}.")
            continue
        if not complete and key == last_key:  # The last sample of a cut file may be cut too.
            metrics = {name: times[:-1] for name, times in metrics.items()}
        builder.rows.append(_row_of_samples(key, metrics))
    return _report(builder, source) if builder.rows else None


def _row_of_samples(key: str, metrics: _Samples) -> timer_report.Row:
    values: dict[str, float | None] = {}
    for name, times in metrics.items():
        if times:
            values[f"{name}_mean_s"] = statistics.fmean(times)
            values[f"{name}_std_s"] = statistics.stdev(times) if len(times) > 1 else None
            values[f"{name}_steady_s"] = statistics.fmean(times[1:]) if len(times) > 1 else None
    kind = _main_metric(values)
    times = metrics[kind] if kind else []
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


def _main_metric(values: Mapping[str, float | None]) -> str | None:
    """Return the metric that a row's times are of."""
    for metric in ("total", "compute"):
        if values.get(f"{metric}_mean_s") is not None:
            return metric
    return None


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    builders: list[TableBuilder] = []
    columns: list[str] = []
    for line in lines:
        if header := _HEADER.search(line.text):
            metrics = header[1].split()[::2]  # Each is followed by +/-.
            columns = [f"{metric}_{statistic}_s" for metric in metrics for statistic in ("mean", "std")]
            builders.append(TableBuilder(line.number))
        elif builders and (row := _row_of_text(line.text, columns)):
            builders[-1].add(row)
        elif builders:
            builders[-1].skip(line, like_a_row=bool(_KEY.match(line.text.lstrip())))
    for builder in builders:
        builder.complete = True  # The table has no mark at its end.
    return [_report(builder, source) for builder in builders if builder.rows]


def _row_of_text(text: str, columns: Sequence[str]) -> timer_report.Row | None:
    key, *cells = text.rsplit(maxsplit=len(columns))
    if len(cells) != len(columns) or not all(map(_CELL.fullmatch, cells)):
        return None
    values = dict(zip(columns, map(table_builder.parse_number, cells), strict=True))
    kind = _main_metric(values)
    return timer_report.Row(name=key.strip(), kind=kind, t_avg_s=values.get(f"{kind}_mean_s"), values=values)


def _report(builder: TableBuilder, source: str) -> timer_report.Report:
    return timer_report.Report(
        source=source,
        format="GT4Py",
        line=builder.line,
        meaning=_MEANING,
        warnings=builder.warnings(),
        timers=tuple(builder.rows),
    )


LAYOUT: Final = scanning.Layout(("+/-",), re.compile(r"program\s+\w+\s+\+/-|\]\s+(?:\d\.\d{4,5}e|N/A)"), _read)
