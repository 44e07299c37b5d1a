"""The simple kernel timer of Kokkos Tools: .dat files, kp_reader's text, and JSON."""

import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec

from haloperf.readers import merging, scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import run, timer_report

_KINDS = ("for", "reduce", "scan", "region")
_TAGS = {"parfor": "for", "parred": "reduce", "parscan": "scan"}
_TAG = re.compile(r"\((Par\w+|REGION|Region|Single|SINGLE)\)")
# After the tag come the total time, the calls and the mean call.
_CELLS = re.compile(
    rf"{_TAG.pattern}[^\d.]+({table_builder.NUMBER})[^\d.]+(\d{{1,18}})[^\d.]+{table_builder.NUMBER}[^\d.]+[\w.]"
)
_WALL = re.compile(rf"Total Execution Time[^:]*: *({table_builder.NUMBER}) sec")
_SUMMED = "Sums over however many processes the tool was given. Regions include their kernels."
_JSON_LISTS = ("region-data", "region-perf-info", "kernel-data", "kernel-perf-info")
# A .dat file holds the wall time, and then a record for each kernel: two lengths, the name and the values.
_WALL_FIELD = struct.Struct("<d")
_LENGTHS = struct.Struct("<II")  # Of the record and of the name.
_VALUES = struct.Struct("<QddI")  # The calls, the time, its squares and the kind.
_LONGEST_NAME = 2**20
_LONGEST_TIME_S = 1e9
_FIXED_BYTES = 32
_SAME_JOB = 0.9  # The shortest process of a job lasts at least this share of the longest.


class _Entry(msgspec.Struct, rename="kebab"):
    call_count: run.Count
    total_time: run.Seconds
    kernel_type: str = ""
    kernel_name: str = ""
    region_name: str = ""


def is_dat(start: bytes) -> bool:
    """Tell whether a file starts as a .dat file does.

    There is no magic number, but a record is always 32 bytes longer than its name.
    """
    if len(start) < _WALL_FIELD.size + _LENGTHS.size:
        return False
    [wall_s] = _WALL_FIELD.unpack_from(start)
    record_bytes, name_bytes = _LENGTHS.unpack_from(start, _WALL_FIELD.size)
    lengths_agree = record_bytes == name_bytes + _FIXED_BYTES
    return bool(lengths_agree and name_bytes < _LONGEST_NAME and 0 <= wall_s < _LONGEST_TIME_S)


def from_dat(content: bytes, source: str, process: int) -> timer_report.Report:
    """Read one process's file. It holds no rank, so the caller numbers it."""
    builder = TableBuilder(None)
    [wall_s] = _WALL_FIELD.unpack_from(content)
    offset = _WALL_FIELD.size
    while offset + _LENGTHS.size <= len(content):
        record_bytes, name_bytes = _LENGTHS.unpack_from(content, offset)
        name_start = offset + _LENGTHS.size
        name_end = name_start + name_bytes
        if record_bytes != name_bytes + _FIXED_BYTES or name_end + _VALUES.size > len(content):
            break
        name = content[name_start:name_end].decode(errors="replace")
        calls, total_s, _, kind_code = _VALUES.unpack_from(content, name_end)
        if 0 <= total_s < _LONGEST_TIME_S:
            kind = _KINDS[kind_code] if kind_code < len(_KINDS) else "other"
            row = timer_report.Row(name=name, depth=None, kind=kind, calls=calls)
            builder.add(merging.of_one_rank(row, process, total_s))
        else:
            builder.problems.append(f"Left out {name}, whose time is {total_s}.")
        offset = name_end + _VALUES.size
    builder.complete = offset == len(content)
    meaning = "One file per process, numbered in the order given. Regions include their kernels."
    return _report(builder, source, wall_s, meaning)


def from_json(document: Mapping[str, Any], source: str, *, complete: bool) -> timer_report.Report | None:
    """Read the JSON form, or return None if the document is something else. A cut file is not `complete`."""
    wrapped = document.get("kokkos-kernel-data")
    data = wrapped if isinstance(wrapped, dict) else document
    builder = TableBuilder(None)
    for key in _JSON_LISTS:
        for number, fields in enumerate(table_builder.json_list(data, key), 1):
            try:
                entry = msgspec.convert(fields, _Entry)
            except msgspec.ValidationError as error:
                builder.problems.append(f"Left out entry {number} of {key}: {error}.")
                continue
            if complete or entry.kernel_type:  # This is the last key, so the numbers before it are whole.
                # The library labels its regions as scans.
                kind = "region" if key.startswith("region") else re.sub("parallel.", "", entry.kernel_type.lower())
                builder.add(_row(entry.kernel_name or entry.region_name, kind, entry.call_count, entry.total_time))
    if not builder.rows:
        return None
    builder.complete = complete
    return _report(builder, source, table_builder.parse_number(str(data.get("total-app-time"))), _SUMMED)


def as_ranks(reports: Sequence[timer_report.Report]) -> list[timer_report.Report]:
    """Mark the tables in one log's text as single ranks', if they all last about as long.

    Since 2026 each process prints its own table, with no rank. Tables of other lengths are separate runs.
    """
    tables = [report for report in reports if report.meaning == _SUMMED]
    walls_s = [report.wall_s or 0 for report in tables]
    if len(tables) < 2 or min(walls_s) < _SAME_JOB * max(walls_s) or not min(walls_s):
        return list(reports)
    message = f"The {len(tables):,} Kokkos tables last about as long, so they are taken as the ranks of one job."
    assumed = run.Caveat(
        kind="assumed-ranks", message=f"{message} If they are separate runs, put each in its own file."
    )
    of_ranks = [
        msgspec.structs.replace(
            report,
            meaning="One table per process, numbered in the log's order. Regions include their kernels.",
            warnings=(*report.warnings, assumed),
            timers=tuple(merging.of_one_rank(row, process, row.total_sum_s or 0) for row in report.timers),
        )
        for process, report in enumerate(tables)
    ]
    return [*(report for report in reports if report.meaning != _SUMMED), *of_ranks]


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    """Read kp_reader's text. A kernel's name stands before its cells, or on the line above them after a dash."""
    builders: list[TableBuilder] = []
    walls_s: dict[int, float] = {}  # By the table's index.
    name_line: scanning.Line | None = None  # It still waits for its cells.
    for line in lines:
        text = line.text.lstrip()
        has_tag = bool(_TAG.search(text))
        is_name = text.startswith("- ")
        if has_tag and (not builders or builders[-1].complete):
            builders.append(TableBuilder(line.number))
        unfinished = builders[-1] if builders and not builders[-1].complete else None
        if unfinished and name_line and is_name:
            unfinished.skip(name_line, like_a_row=True)
        if row := _row_of_text(text, name_line):
            builders[-1].add(row)
            name_line = None
        elif is_name:
            name_line = line
        elif builders and (wall := _WALL.search(text)):
            walls_s[len(builders) - 1] = float(wall[1])
            builders[-1].close()
        elif unfinished:
            unfinished.skip(line, like_a_row=has_tag)
            if has_tag:
                name_line = None
    return [
        _report(builder, source, walls_s.get(index), _SUMMED) for index, builder in enumerate(builders) if builder.rows
    ]


def _row_of_text(text: str, name_line: scanning.Line | None) -> timer_report.Row | None:
    cells = _CELLS.search(text)
    if not cells:
        return None
    name = text[: cells.start()].strip(" ,;|")
    if not name and name_line:
        name = name_line.text.lstrip().removeprefix("-").strip()
    if not name:
        return None
    tag, total_s, calls = cells.groups()
    return _row(name, _TAGS.get(tag.lower(), tag.lower()), int(calls), float(total_s))


def _row(name: str, kind: str, calls: int, total_s: float) -> timer_report.Row:
    t_avg_s = table_builder.quotient(total_s, calls)
    return timer_report.Row(name=name, depth=None, kind=kind, calls=calls, t_avg_s=t_avg_s, total_sum_s=total_s)


def _report(builder: TableBuilder, source: str, wall_s: float | None, meaning: str) -> timer_report.Report:
    return timer_report.Report(
        source=source,
        format="Kokkos",
        line=builder.line,
        meaning=meaning,
        wall_s=wall_s,
        warnings=builder.warnings(),
        timers=tuple(builder.rows),
    )


LAYOUT: Final = scanning.Layout(("(ParFor)", "(ParRed)"), re.compile(r"\((?:Par\w+|REGION|Region)\)"), _read)
