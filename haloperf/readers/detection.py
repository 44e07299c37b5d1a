"""Reading the timer reports in files and folders, by finding out which profiler wrote them."""

import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Final

import jiter

from haloperf.errors import InputError
from haloperf.readers import (
    craypat,
    drhook,
    gptl,
    gt4py,
    icon,
    icon4py,
    icon_ranks,
    icon_totals,
    kokkos,
    kokkos_stack,
    lfric,
    merging,
    petsc,
    petsc_csv,
    scanning,
    streams,
    timer_csv,
    vernier,
)
from haloperf.results import timer_report

MOST_LOG_BYTES: Final = 2_000_000_000
MOST_FILES: Final = 20_000
FORMATS: Final = (
    "its own runs, ICON timer tables (also sct), icon4py's timer report, GT4Py metrics, PETSc -log_view, Kokkos Tools "
    "(.dat, kp_reader, JSON, space-time-stack), Vernier, CrayPat, GPTL, LFRic's timer.txt and Dr Hook. Text must be "
    "UTF-8 or ASCII, and may be compressed with gzip"
)
_OTHER_WAYS = (
    "For a verdict on any other program, either put its timers into a CSV file with the header "
    "'name,total_min_s,total_avg_s,total_max_s' (seconds over the ranks; docs/logs.md has more columns), "
    "or run it under 'haloperf record'."
)
_TEXT_READERS = (
    *(icon, icon_ranks, icon_totals, icon4py, gt4py, petsc, petsc_csv),
    *(kokkos, kokkos_stack, vernier, drhook, craypat, gptl, lfric),
)
_LAYOUTS = [reader.LAYOUT for reader in _TEXT_READERS]
_JSON_READERS = (gt4py.from_json, kokkos.from_json, kokkos_stack.from_json)
_PER_RANK_FILE = re.compile(r"(.*-(\d+|collated)|timer\.(.*\.)?\d+|.*\.prof\.\d+|.*\.dat)(\.gz)?")
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(```\w*\s*)?\{\s*["/]')
_UNESCAPED_NAME = re.compile(r'^( *"(?:kernel|region)-name" *: *)"(.*)",$', re.MULTILINE)


def read(paths: Sequence[Path]) -> list[timer_report.Report]:
    """Return every report in some files or folders. The files of one job's ranks make one report."""
    reports = []
    try:
        for files in _possible_jobs(paths):
            process_numbers = itertools.count()
            reports += merging.merged(report for file in files for report in _read_file(file, process_numbers))
    except OSError as error:
        raise InputError(f"{error.filename or paths[0]} cannot be read: {error.strerror}.") from error
    return reports


def is_file_of_one_rank(path: Path) -> bool:
    """Tell whether a path is a file with a name that profilers give to a single rank's output."""
    return bool(_PER_RANK_FILE.fullmatch(path.name)) and path.is_file()


def _possible_jobs(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield the sets of files that may be of one job: those in a folder, or those named next to each other."""
    for are_folders, adjacent in itertools.groupby(paths, Path.is_dir):
        if are_folders:
            yield from map(_files_by_rank, adjacent)
        else:
            yield list(adjacent)


def _files_by_rank(folder: Path) -> list[Path]:
    files = [path for path in folder.iterdir() if is_file_of_one_rank(path)]
    if len(files) > MOST_FILES:
        raise InputError(f"{folder} has more than the limit of {MOST_FILES:,} files.")
    return sorted(files, key=lambda file: (len(file.name), file.name))


def _read_file(path: Path, process_numbers: Iterator[int]) -> list[timer_report.Report]:
    """Read one file. A Kokkos .dat file holds no rank, so it takes the next of `process_numbers`."""
    with streams.opened(path, MOST_LOG_BYTES) as content:
        source = content.source
        json_error = None
        if kokkos.is_dat(content.start):
            reports = [kokkos.from_dat(_whole(content, "a .dat file"), source, next(process_numbers))]
        elif _JSON_START.match(content.start):
            data = _whole(content, "JSON")
            reports, json_error = _read_json(data, source)
            reports = reports or _scan(io.BytesIO(data), source)  # A job log may start with JSON too.
        elif header := timer_csv.find_header(content.start):
            reports = timer_csv.read(_whole(content, "a CSV file"), header, source)
        else:
            reports = _scan(content.stream(MOST_LOG_BYTES, "a log"), source)
    if not any(report.timers for report in reports):
        reason = _why_no_report(content.start, json_error)
        raise InputError(f"{source} {reason}. haloperf reads {FORMATS}. {_OTHER_WAYS}")
    return [report for report in reports if report.timers]


def _whole(content: streams.Content, what: str) -> bytes:
    return content.stream(scanning.MOST_REPORT_BYTES, what).read()


def _scan(binary: BinaryIO, source: str) -> list[timer_report.Report]:
    with io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace") as text:
        return kokkos.as_ranks(scanning.scan(text, _LAYOUTS, source))


def _why_no_report(start: bytes, json_error: ValueError | None) -> str:
    if not start.strip():
        return "is empty"
    if b"\0" in start:
        return "is binary, UTF-16, or compressed in another way than gzip"
    if json_error:
        return f"is not valid JSON: {json_error}"
    return "holds no timer report"


def _read_json(data: bytes, source: str) -> tuple[list[timer_report.Report], ValueError | None]:
    """Return the reports in a JSON file, and the parser's error if it is not JSON after all."""
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace").read()
    try:
        document, complete = _parse_leniently(text)
    except ValueError as error:
        return [], error
    reports = [reader(document, source, complete=complete) for reader in _JSON_READERS]
    return [report for report in reports if report], None


def _parse_leniently(text: str) -> tuple[Any, bool]:
    """Parse JSON as profilers write it and people paste it. Return the document, and whether its end was there."""
    text = re.sub(r": *-?(nan|inf)\b", ": null", text)
    text = re.sub(r"^ *```\w*", "", text, flags=re.MULTILINE)  # From a chat or an issue.
    # Kokkos escapes nothing in its names.
    escaped = _UNESCAPED_NAME.sub(lambda name: f"{name[1]}{json.dumps(name[2])},", text)
    for candidate in (text, escaped):
        try:
            return jiter.from_json(candidate.encode()), True
        except ValueError:
            continue
    return jiter.from_json(escaped.encode(), partial_mode=True), False
