"""From paths to reports, whatever their format."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

import jiter

from haloperf.errors import InputError
from haloperf.readers import (
    craypat,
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
    vernier,  # fmt: skip
)
from haloperf.results import timer_report, writing

MOST_LOG_BYTES: Final = 2_000_000_000
MOST_FILES: Final = 20_000
FORMATS: Final = (
    "its own runs, ICON timer tables (also sct), GT4Py metrics, PETSc -log_view, Kokkos Tools (.dat, kp_reader, JSON, "
    "space-time-stack), Vernier and CrayPat. Text must be UTF-8 or ASCII, and not compressed"
)
_LAYOUTS = [
    reader.LAYOUT
    for reader in (icon, icon_ranks, icon_totals, gt4py, petsc, petsc_csv, kokkos, kokkos_stack, vernier, craypat)
]
_JSON_READERS = (gt4py.from_json, kokkos.from_json, kokkos_stack.from_json)
_PER_RANK_FILE = re.compile(r".*-(\d+|collated)|timer\.(.*\.)?\d+|.*\.dat")
_NOTHING = "holds no timer report"
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(```\w*\s*)?\{\s*["/]')
_UNESCAPED_NAME = re.compile(r'^( *"(?:kernel|region)-name" *: *)"(.*)",$', re.MULTILINE)


def is_log(path: Path) -> bool:
    """Tell a log, or a folder of single ranks' files, from a run or sweep."""
    if path.is_dir():
        return not (path / writing.RUN_FILE).exists() and any(map(_is_of_one_rank, path.iterdir()))
    return path.exists() and path.name not in (writing.RUN_FILE, writing.SAMPLES_FILE)


def read(paths: Sequence[Path]) -> list[timer_report.Report]:
    """Return every report in some files or folders. The files of one job's ranks make one report."""
    found = []
    try:
        for is_folder, alike in itertools.groupby(paths, Path.is_dir):
            for files in map(_files, alike) if is_folder else [list(alike)]:
                processes = itertools.count()
                found += merging.merged(one for file in files for one in _read_file(file, processes))
    except OSError as error:
        raise InputError(f"{error.filename or paths[0]} cannot be read: {error.strerror}.") from error
    return found


def _is_of_one_rank(file: Path) -> bool:
    return bool(_PER_RANK_FILE.fullmatch(file.name)) and file.is_file()


def _files(path: Path) -> list[Path]:
    files = list(filter(_is_of_one_rank, path.iterdir()))
    if len(files) > MOST_FILES:
        raise InputError(f"{path} has more than the limit of {MOST_FILES:,} files.")
    return sorted(files, key=lambda file: (len(file.name), file.name))


def _read_file(path: Path, processes: Iterator[int]) -> list[timer_report.Report]:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Save it as one.")
    _require_size(path, MOST_LOG_BYTES, "a log")
    with path.open("rb") as binary:
        start = binary.read(4096)
    source = str(path).encode(errors="replace").decode()
    reports, what = list[timer_report.Report](), _NOTHING
    if kokkos.is_dat(start):
        _require_size(path, scanning.MOST_REPORT_BYTES, "a .dat file")
        reports = [kokkos.from_dat(path.read_bytes(), source, next(processes))]
    elif _JSON_START.match(start):
        reports, what = _read_json(path, source)
    if not reports:  # A job log may start with JSON too.
        with path.open(encoding="utf-8-sig", errors="replace") as text:
            reports = scanning.scan(text, _LAYOUTS, source)
    if not any(one.timers for one in reports):
        what = "is empty" if not start.strip() else "is binary or UTF-16" if b"\0" in start else what
        raise InputError(f"{source} {what}. haloperf reads {FORMATS}.")
    return reports


def _require_size(path: Path, most_bytes: int, what: str) -> None:
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} is larger than the limit of {most_bytes // 10**6:,} MB for {what}.")


def _read_json(path: Path, source: str) -> tuple[list[timer_report.Report], str]:
    """Return the reports, and what is wrong if there are none."""
    _require_size(path, scanning.MOST_REPORT_BYTES, "JSON")
    text = re.sub(r": *-?(nan|inf)\b", ": null", path.read_text("utf-8-sig", errors="replace"))
    text = re.sub(r"^ *```\w*", "", text, flags=re.MULTILINE)  # From a chat or an issue.
    # Kokkos escapes nothing in its names.
    escaped = _UNESCAPED_NAME.sub(lambda name: f"{name[1]}{json.dumps(name[2])},", text)
    for candidate, complete in ((text, True), (escaped, True), (escaped, False)):
        try:
            document = jiter.from_json(candidate.encode(), partial_mode=not complete)
        except ValueError as error:
            problem = f"is not valid JSON: {error}"
            continue
        return [one for reader in _JSON_READERS if (one := reader(document, source, complete=complete))], _NOTHING
    return [], problem
