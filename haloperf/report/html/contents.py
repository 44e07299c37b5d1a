"""From paths to the subjects of a report."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from haloperf import dispatch
from haloperf.attribution.logs import series
from haloperf.attribution.runs import comparison
from haloperf.errors import InputError
from haloperf.readers import detection
from haloperf.report.html import comparisons, logs, runs, section, sweeps
from haloperf.results import compatibility, reading, sweep

MOST_INPUTS: Final = 16


def subjects(paths: Sequence[Path], options: dispatch.LogOptions) -> tuple[list[section.Subject], list[str]]:
    """Return the comparisons, then each input; and why any two could not be compared."""
    found_logs = list(_logs([path for path in paths if detection.is_log(path)], options))
    if not found_logs:
        options.refuse_for_runs()
    others = list(dict.fromkeys(path for path in paths if not detection.is_log(path)))
    if (count := len(found_logs) + len(others)) > MOST_INPUTS:
        raise InputError(f"A report takes at most {MOST_INPUTS} runs, logs and sweeps, and these are {count}.")
    found_sweeps = [sweeps.Sweep(sweep.open_sweep(path)) for path in others if sweep.is_sweep(path)]
    by_path: dict[Path, runs.RunSubject | logs.Log] = {log.path: log for log in found_logs}
    by_path |= _runs([path for path in others if not sweep.is_sweep(path)])
    singles = [by_path[path] for path in dict.fromkeys(paths) if path in by_path]
    pairs, reasons = list[section.Subject](), []
    for candidate in singles[1:]:
        try:
            pairs.append(_compared(singles[0], candidate))
        except InputError as error:
            reasons.append(f"Two inputs were not compared. {error}")
    study = _scaling(singles) if singles[1:] else None
    return [*([study] if study else []), *pairs, *singles, *found_sweeps], reasons


def _runs(paths: Sequence[Path]) -> dict[Path, runs.RunSubject]:
    """One run per mode makes one subject."""
    stored = {path: reading.open_run(path) for path in paths}
    with contextlib.suppress(InputError):
        return {path: runs.RunSubject(compatibility.by_mode(list(stored.values()))) for path in paths[:1]}
    return {path: runs.RunSubject(compatibility.by_mode([one])) for path, one in stored.items()}


def _logs(paths: Sequence[Path], options: dispatch.LogOptions) -> Iterator[logs.Log]:
    """GT4Py metrics belong to the ICON log before them, and `--programs` to the last log."""
    found: list[logs.Log] = []
    tables = dispatch.main_tables(paths, options.table) if paths else []
    # Files of single ranks make one table, which stands for the first of them.
    for table in tables:
        named = (p for p in paths if str(p) == table.source or table.source.startswith((f"{p}/", f"{p} and ")))
        path = next(named, paths[0])
        if table.format == "GT4Py" and found and found[-1].timers.format == "ICON":
            own = dataclasses.replace(found[-1].options, programs=[*found[-1].options.programs, path])
            found[-1] = dataclasses.replace(found[-1], options=own)
        else:
            given = options.programs if table is tables[-1] else ()
            found.append(logs.Log(path, table, dataclasses.replace(options, programs=given)))
    return iter(found)


def _compared(baseline: runs.RunSubject | logs.Log, candidate: runs.RunSubject | logs.Log) -> section.Subject:
    if isinstance(baseline, runs.RunSubject) and isinstance(candidate, runs.RunSubject):
        return comparisons.TwoRuns(baseline, candidate, comparison.compare(baseline.stored, candidate.stored))
    old, new = (side.options if isinstance(side, logs.Log) else None for side in (baseline, candidate))
    options = dataclasses.replace(
        new or old or dispatch.LogOptions(),
        programs=new.programs if new else (),
        baseline_programs=old.programs if old else (),
    )
    return comparisons.TwoReports(dispatch.compare_tables([baseline.timers, candidate.timers], options))


def _scaling(singles: Sequence[runs.RunSubject | logs.Log]) -> comparisons.ScalingSubject | None:
    of_runs = [one for one in singles if isinstance(one, runs.RunSubject)]
    splits = [one.split for one in singles if isinstance(one, logs.Log) and not isinstance(one.split, str)]
    if len(of_runs) == len(singles):
        return comparisons.scaling_of_runs(of_runs)
    with contextlib.suppress(InputError):  # Logs that are no series are still compared.
        return comparisons.scaling_of_logs(series.study(splits)) if len(splits) == len(singles) else None
    return None
