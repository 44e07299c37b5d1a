"""The public functions that read results. Each loads what it needs only when it is called."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from haloperf import documents
from haloperf.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

StrPath: TypeAlias = str | os.PathLike[str]


def read_timers(*paths: StrPath) -> "pd.DataFrame":
    """Return one row for each timer of each report in some runs or logs, as `table --format csv` does."""
    from haloperf import dispatch
    from haloperf.report.export import frames

    return frames.of_reports(dispatch.reports(as_paths(paths)))


def read_samples(run: StrPath) -> "pd.DataFrame":
    """Return one row for each step, rank and timer of a run."""
    from haloperf.report.export import frames
    from haloperf.results import reading

    return frames.of_samples(reading.open_run(Path(run)))


def explain(
    *paths: StrPath, communication: Sequence[str] = (), step: str | None = None, programs: Sequence[StrPath] = ()
) -> dict[str, Any]:
    """Return what `explain --format json` prints."""
    from haloperf import dispatch

    options = dispatch.LogOptions(_listed(communication), step, programs=list(map(Path, _listed(programs))))
    return documents.as_builtins(dispatch.explain(as_paths(paths), options))


def compare(baseline: StrPath, candidate: StrPath, *, programs: Sequence[StrPath] = ()) -> dict[str, Any]:
    """Return what `compare --format json` prints."""
    from haloperf import dispatch

    options = dispatch.LogOptions(programs=list(map(Path, _listed(programs))))
    return documents.as_builtins(dispatch.compare(Path(baseline), Path(candidate), options))


def as_paths(paths: Iterable[StrPath]) -> list[Path]:
    """Require at least one."""
    if not (found := list(map(Path, paths))):
        raise InputError("Name at least one run or log.")
    return found


def _listed(values: Sequence[Any]) -> list[Any]:
    """A lone string is a sequence too, but of letters."""
    return [values] if isinstance(values, str | os.PathLike) else list(values)
