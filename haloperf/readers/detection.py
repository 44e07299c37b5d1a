"""Reading the timer reports in files and folders, by finding out which profiler wrote them."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final

import jiter

from haloperf.errors import InputError
from haloperf.readers import (
    craypat,
    gptl,
    gt4py,
    icon,
    icon_ranks,
    icon_totals,
    kokkos,
    kokkos_stack,
    merging,
    petsc,
    petsc_csv,
    scanning,
    vernier,
)
from haloperf.results import timer_report

MOST_LOG_BYTES: Final = 2_000_000_000
MOST_FILES: Final = 20_000
FORMATS: Final = (
    "its own runs, ICON timer tables (also sct), GT4Py metrics, PETSc -log_view, Kokkos Tools (.dat, kp_reader, JSON, "
    "space-time-stack), Vernier and CrayPat. Text must be UTF-8 or ASCII, and not compressed"
)
_LAYOUTS = [
    reader.LAYOUT
    for reader in (icon, icon_ranks, icon_totals, gt4py, petsc, petsc_csv, kokkos, kokkos_stack, vernier, craypat, gptl)
]
_JSON_READERS = (gt4py.from_json, kokkos.from_json, kokkos_stack.from_json)
_PER_RANK_FILE = re.compile(r".*-(\d+|collated)|timer\.(.*\.)?\d+|.*\.dat")
_START_BYTES = 4096  # So much of a file decides whether it is binary, JSON or text.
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
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Save it as one.")
    _require_size(path, MOST_LOG_BYTES, "a log")
    with path.open("rb") as binary:
        start = binary.read(_START_BYTES)
    source = str(path).encode(errors="replace").decode()
    reports: list[timer_report.Report] = []
    json_error = None
    if kokkos.is_dat(start):
        _require_size(path, scanning.MOST_REPORT_BYTES, "a .dat file")
        reports = [kokkos.from_dat(path.read_bytes(), source, next(process_numbers))]
    elif _JSON_START.match(start):
        reports, json_error = _read_json(path, source)
    if not reports:  # A job log may start with JSON too.
        with path.open(encoding="utf-8-sig", errors="replace") as text:
            reports = kokkos.as_ranks(scanning.scan(text, _LAYOUTS, source))
    if not any(report.timers for report in reports):
        raise InputError(f"{source} {_why_no_report(start, json_error)}. haloperf reads {FORMATS}.")
    return reports


def _why_no_report(start: bytes, json_error: ValueError | None) -> str:
    if not start.strip():
        return "is empty"
    if b"\0" in start:
        return "is binary or UTF-16"
    if json_error:
        return f"is not valid JSON: {json_error}"
    return "holds no timer report"


def _require_size(path: Path, most_bytes: int, what: str) -> None:
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} is larger than the limit of {most_bytes // 10**6:,} MB for {what}.")


def _read_json(path: Path, source: str) -> tuple[list[timer_report.Report], ValueError | None]:
    """Return the reports in a JSON file, and the parser's error if it is not JSON after all."""
    _require_size(path, scanning.MOST_REPORT_BYTES, "JSON")
    try:
        document, complete = _parse_leniently(path.read_text("utf-8-sig", errors="replace"))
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
