"""Writing a report's page, plots and trace into a folder."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

import msgspec

from haloperf import documents
from haloperf.errors import InputError
from haloperf.report.export import perfetto
from haloperf.report.html import images as rendering
from haloperf.report.html import page, runs
from haloperf.report.html import section as subject

PAGE: Final = "report.html"
TRACE: Final = "trace.json"
_OWN_FILE = re.compile(rf"report\.html|trace\.json|({'|'.join(subject.NAMES)})(-\d+)?\.(png|svg|pdf)")


def require_own(out: Path) -> None:
    """Refuse to replace files that no report wrote."""
    if (foreign := _earlier(out)) and not _holds_report(out):
        raise InputError(f"{foreign[0]} exists, and is not from a haloperf report. Choose another --out.")


def _holds_report(out: Path) -> bool:
    return (out / PAGE).is_file() and b"<title>haloperf: " in (out / PAGE).read_bytes()


def _earlier(out: Path) -> list[Path]:
    return sorted(path for path in out.glob("*") if _OWN_FILE.fullmatch(path.name))


def write(subjects: Sequence[subject.Subject], reasons: Sequence[str], out: Path, image_format: str) -> list[str]:
    """Make everything, then write it. Return why anything that users would expect is missing."""
    listed = [list(one.plots()) for one in subjects]
    reasons = [*reasons, *(entry for entries in listed for entry in entries if isinstance(entry, str))]
    plots = [[entry for entry in entries if not isinstance(entry, str)] for entries in listed]
    files: dict[str, bytes] = {}
    with rendering.in_parallel([plot for own in plots for plot in own], {"png", image_format}) as rendered:
        sections = [one.section() for one in subjects]
        if traced := [(one.runs, one.explained.late_rank or 0) for one in subjects if isinstance(one, runs.RunSubject)]:
            files[TRACE] = msgspec.json.encode(perfetto.document(traced))
        else:
            reasons.append(f"There is no {TRACE}, since only a run has a timeline.")
        parts, seen = [(section, list[page.Image]()) for section in sections], collections.Counter[str]()
        for (_, images), own in zip(parts, plots, strict=True):
            for plot, (title, by_format) in zip(own, rendered, strict=False):
                seen[plot.name] += 1
                name = f"{plot.name}{f'-{seen[plot.name]}' * (seen[plot.name] > 1)}.{image_format}"
                files[name] = by_format[image_format]
                images.append(page.Image(name, title, by_format["png"]))
    files[PAGE] = page.html(parts, reasons).encode(errors="replace")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The output folder {out} cannot be written: {error.strerror}.") from error
    for name, content in reversed(files.items()):  # The page comes first, as it marks the folder as a report's.
        documents.write_whole(out / name, content)
    for stale in (path for path in _earlier(out) if path.name not in files):
        stale.unlink()
    return reasons
