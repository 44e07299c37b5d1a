"""The simple kernel timer of Kokkos Tools: .dat files, kp_reader's text, and JSON."""

import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec

from haloperf.readers import merging, scanning, table_builder
from haloperf.results import run, timer_report

_KINDS = ("for", "reduce", "scan", "region")
_TAGS = {"parfor": "for", "parred": "reduce", "parscan": "scan"}
_TAG = re.compile(r"\((Par\w+|REGION|Region|Single|SINGLE)\)")
_CELLS = re.compile(
    rf"{_TAG.pattern}[^\d.]+({table_builder.NUMBER})[^\d.]+(\d{{1,18}})[^\d.]+{table_builder.NUMBER}[^\d.]+[\w.]"
)
_WALL = re.compile(rf"Total Execution Time[^:]*: *({table_builder.NUMBER}) sec")
_SUMMED = "Sums over however many processes the tool was given. Regions include their kernels."
_WALL_FIELD, _LENGTHS, _VALUES = struct.Struct("<d"), struct.Struct("<II"), struct.Struct("<QddI")
_FIXED_BYTES = 32


class _Entry(msgspec.Struct, rename="kebab"):
    call_count: run.Count
    total_time: run.Seconds
    kernel_type: str = ""
    kernel_name: str = ""
    region_name: str = ""


def is_dat(start: bytes) -> bool:
    """There is no magic number, but a record is always 32 bytes longer than its name."""
    if len(start) < _WALL_FIELD.size + _LENGTHS.size:
        return False
    record, name = _LENGTHS.unpack_from(start, _WALL_FIELD.size)
    return bool(record == name + _FIXED_BYTES and name < 2**20 and 0 <= _WALL_FIELD.unpack_from(start)[0] < 1e9)


def from_dat(content: bytes, source: str, process: int) -> timer_report.Report:
    """Read one process's file. It holds no rank, so the caller numbers it."""
    draft, at = table_builder.Draft(None), _WALL_FIELD.size
    while at + _LENGTHS.size <= len(content):
        record, length = _LENGTHS.unpack_from(content, at)
        end = at + _LENGTHS.size + length
        if record != length + _FIXED_BYTES or end + _VALUES.size > len(content):
            break
        name = content[end - length : end].decode(errors="replace")
        calls, total_s, _, code = _VALUES.unpack_from(content, end)
        if 0 <= total_s < 1e9:
            row = timer_report.Row(
                name=name, depth=None, kind=_KINDS[code] if code < len(_KINDS) else "other", calls=calls
            )
            draft.add(merging.of_one_rank(row, process, total_s))
        else:
            draft.doubts.append(f"Left out {name}, whose time is {total_s}.")
        at = end + _VALUES.size
    draft.complete = at == len(content)
    meaning = "One file per process, numbered in the order given. Regions include their kernels."
    return _report(draft, source, _WALL_FIELD.unpack_from(content)[0], meaning)


def from_json(document: Mapping[str, Any], source: str, *, complete: bool) -> timer_report.Report | None:
    """Return None if the document is something else."""
    data = inner if isinstance(inner := document.get("kokkos-kernel-data"), dict) else document
    draft = table_builder.Draft(None)
    for key in ("region-data", "region-perf-info", "kernel-data", "kernel-perf-info"):
        for number, given in enumerate(entries if isinstance(entries := data.get(key), list) else [], 1):
            try:
                entry = msgspec.convert(given, _Entry)
            except msgspec.ValidationError as error:
                draft.doubts.append(f"Left out entry {number} of {key}: {error}.")
                continue
            if complete or entry.kernel_type:  # The last key, so the numbers before it are whole.
                # The library labels its regions as scans.
                kind = "region" if key.startswith("region") else re.sub("parallel.", "", entry.kernel_type.lower())
                draft.add(_row(entry.kernel_name or entry.region_name, kind, entry.call_count, entry.total_time))
    draft.complete = complete
    return (
        _report(draft, source, table_builder.number(str(data.get("total-app-time"))), _SUMMED) if draft.rows else None
    )


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[table_builder.Draft] = []
    walls: dict[int, float] = {}
    named: scanning.Line | None = None
    for line in lines:
        text = line.text.lstrip()
        cells = _CELLS.search(text)
        name = cells and (text[: cells.start()].strip(" ,;|") or (named and named.text.lstrip()[1:].strip()))
        if _TAG.search(text) and (not tables or tables[-1].complete):
            tables.append(table_builder.Draft(line.number))
        if named and tables and not tables[-1].complete and text.startswith("- "):
            tables[-1].skip(named, like_a_row=True)
        if cells and name:
            tag = cells[1].lower()
            tables[-1].add(_row(name, _TAGS.get(tag, tag), int(cells[3]), float(cells[2])))
            named = None
        elif text.startswith("- "):
            named = line
        elif tables and (wall := _WALL.search(text)):
            walls[len(tables) - 1] = float(wall[1])
            tables[-1].close()
        elif tables and not tables[-1].complete:
            tables[-1].skip(line, like_a_row=_TAG.search(text))
            named = None if _TAG.search(text) else named
    return [_report(draft, source, walls.get(n), _SUMMED) for n, draft in enumerate(tables) if draft.rows]


def _row(name: str, kind: str, calls: int, total_s: float) -> timer_report.Row:
    t_avg_s = table_builder.quotient(total_s, calls)
    return timer_report.Row(name=name, depth=None, kind=kind, calls=calls, t_avg_s=t_avg_s, total_sum_s=total_s)


def _report(draft: table_builder.Draft, source: str, wall_s: float | None, meaning: str) -> timer_report.Report:
    return timer_report.Report(
        source=source,
        format="Kokkos",
        line=draft.line,
        meaning=meaning,
        wall_s=wall_s,
        warnings=draft.warnings(),
        timers=tuple(draft.rows),
    )


LAYOUT: Final = scanning.Layout(("(ParFor)", "(ParRed)"), re.compile(r"\((?:Par\w+|REGION|Region)\)"), _read)
