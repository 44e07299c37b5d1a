"""Writing a report's page, plots and trace into a folder."""

import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

import msgspec

from haloperf import documents
from haloperf.errors import InputError
from haloperf.report.export import perfetto
from haloperf.report.html import images, page, runs, section

PAGE: Final = "report.html"
TRACE: Final = "trace.json"
_REPORT_FILE = re.compile(rf"report\.html|trace\.json|({'|'.join(section.NAMES)})(-\d+)?\.(png|svg|pdf)")


def require_own(out: Path) -> None:
    """Refuse a folder in which a report would replace files that no report wrote."""
    endangered = _files_named_like_a_reports(out)
    if endangered and not _holds_report(out):
        raise InputError(f"{endangered[0]} exists, and is not from a haloperf report. Choose another --out.")


def write(subjects: Sequence[section.Subject], reasons: Sequence[str], out: Path, image_format: str) -> list[str]:
    """Make all files of a report, and only then write them.

    Return the reasons why anything that users would expect is missing, starting with the given `reasons`.
    """
    plots_by_subject, reasons_for_plots = _list_plots(subjects)
    left_out = [*reasons, *reasons_for_plots]
    all_plots = [plot for plots in plots_by_subject for plot in plots]
    files: dict[str, bytes] = {}
    with images.in_parallel(all_plots, {"png", image_format}) as drawings:
        # The text and the trace are worked out here while other processes draw.
        sections = [subject.section() for subject in subjects]
        if trace := _trace(subjects):
            files[TRACE] = trace
        else:
            left_out.append(f"There is no {TRACE}, since only a run has a timeline.")
        page_images = []
        for name, drawing in zip(_file_names(all_plots, image_format), drawings, strict=True):
            files[name] = drawing.files[image_format]
            page_images.append(page.Image(name, drawing.title, drawing.files["png"]))

    parts = []
    for text, plots in zip(sections, plots_by_subject, strict=True):
        parts.append((text, page_images[: len(plots)]))
        del page_images[: len(plots)]
    html = page.html(parts, left_out).encode(errors="replace")
    _replace_report(out, {PAGE: html, **files})  # The page comes first, as it marks the folder as a report's.
    return left_out


def _list_plots(subjects: Sequence[section.Subject]) -> tuple[list[list[section.Plot]], list[str]]:
    """Return each subject's plots, and the reasons why others are missing."""
    plots_by_subject = []
    reasons = []
    for subject in subjects:
        entries = list(subject.plots())
        plots_by_subject.append([entry for entry in entries if isinstance(entry, section.Plot)])
        reasons += [entry for entry in entries if isinstance(entry, str)]
    return plots_by_subject, reasons


def _trace(subjects: Sequence[section.Subject]) -> bytes | None:
    """Return the timelines of the runs, each around its late rank. Return None if no subject is a run."""
    run_subjects = [subject for subject in subjects if isinstance(subject, runs.RunSubject)]
    if not run_subjects:
        return None
    traced = [(subject.runs, subject.explained.late_rank or 0) for subject in run_subjects]
    return msgspec.json.encode(perfetto.document(traced))


def _file_names(plots: Sequence[section.Plot], image_format: str) -> list[str]:
    """Name each plot's file. From the second plot of a kind on, the name has a number."""
    counts = collections.Counter[str]()
    names = []
    for plot in plots:
        counts[plot.name] += 1
        number = f"-{counts[plot.name]}" if counts[plot.name] > 1 else ""
        names.append(f"{plot.name}{number}.{image_format}")
    return names


def _replace_report(out: Path, files: Mapping[str, bytes]) -> None:
    """Write the files in their order, and delete what is left of an earlier report."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The output folder {out} cannot be written: {error.strerror}.") from error
    for name, content in files.items():
        documents.write_whole(out / name, content)
    for path in _files_named_like_a_reports(out):
        if path.name not in files:
            path.unlink()


def _holds_report(out: Path) -> bool:
    return (out / PAGE).is_file() and b"<title>haloperf: " in (out / PAGE).read_bytes()


def _files_named_like_a_reports(out: Path) -> list[Path]:
    return sorted(path for path in out.glob("*") if _REPORT_FILE.fullmatch(path.name))
