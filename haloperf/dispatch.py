"""What runs, sweeps and logs say, whichever the user names."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from haloperf.attribution.logs import comparison as log_comparison
from haloperf.attribution.logs import explanation as log_explanation
from haloperf.attribution.logs import programs, series, timer_roles
from haloperf.attribution.runs import comparison, explanation
from haloperf.attribution.sweeps import explanation as sweep_explanation
from haloperf.errors import InputError
from haloperf.prediction.calibration import from_logs, from_recording
from haloperf.readers import detection
from haloperf.results import compatibility, reading, sweep, timer_report

Explained: TypeAlias = explanation.Explanation | sweep_explanation.Conclusion | log_explanation.Split


@dataclasses.dataclass(frozen=True)
class LogOptions:
    """What a user can say about a log. `table` counts from 1."""

    communication: Sequence[str] = ()
    step: str | None = None
    table: int | None = None
    programs: Sequence[Path] = ()
    baseline_programs: Sequence[Path] = ()
    workload: str | None = None

    def refuse_for_runs(self) -> None:
        """An option that does nothing would mislead."""
        if given := next((name for name, value in vars(self).items() if value), None):
            raise InputError(f"--{given.replace('_', '-')} is for other profilers' reports, not for runs.")


def reports(paths: Sequence[Path], *, warmup: bool = False, host_clock: bool = False) -> list[timer_report.Report]:
    """Return every table of the logs, or else every mode of the runs."""
    if all(map(detection.is_log, paths)):
        return detection.read(paths)
    found: list[timer_report.Report] = []
    for path in paths:
        if detection.is_log(path):
            found += detection.read([path])
            continue
        stored = reading.open_run(path)
        if not (
            own := timer_report.reports_of(
                stored, stored.description.settings.modes, warmup=warmup, host_clock=host_clock
            )
        ):
            raise InputError(f"{stored.folder} has no warm-up steps.")
        found += own
    return found


def main_tables(paths: Sequence[Path], table: int | None = None) -> list[timer_report.Report]:
    """Return one table of each log."""
    by_source: dict[str, list[timer_report.Report]] = {}
    for one in reports(paths):
        by_source.setdefault(one.source, []).append(one)
    for source, tables in by_source.items():
        if table and table > len(tables):
            raise InputError(f"--table {table}: {source} has only {len(tables)}.")
    return [tables[table - 1] if table else timer_roles.main_table(tables) for tables in by_source.values()]


def explain(paths: Sequence[Path], options: LogOptions) -> Explained:
    """Explain one run per mode, a sweep, a log, or logs at several rank counts."""
    if not any(map(detection.is_log, paths)):
        options.refuse_for_runs()
        if len(paths) == 1 and sweep.is_sweep(paths[0]):
            return sweep_explanation.conclude(sweep.open_sweep(paths[0]))
        return explanation.explain(compatibility.by_mode([reading.open_run(path) for path in paths]))
    tables = main_tables(paths, options.table)
    if any(one.format == "haloperf" for one in tables):
        raise InputError("A run and a log cannot be explained as one. Use 'haloperf compare'.")
    metrics = [one for one in tables if one.format == "GT4Py"] + (
        main_tables(options.programs) if options.programs else []
    )
    logs = [one for one in tables if one.format != "GT4Py"]
    if metrics and logs[1:]:
        raise InputError("GT4Py metrics belong to one timer report, not to several.")
    costs = from_logs.program_costs(metrics, logs, options.workload)[0] if metrics else None
    if costs and not logs:
        return log_explanation.of_programs(metrics, costs)
    splits = [log_explanation.of_timers(one, costs, options.communication, options.step) for one in logs]
    return series.study(splits) if splits[1:] else splits[0]


def compare(baseline: Path, candidate: Path, options: LogOptions) -> comparison.Comparison | log_comparison.Gap:
    """Compare two runs by their samples, and anything else by its timers."""
    if not (detection.is_log(baseline) or detection.is_log(candidate)):
        options.refuse_for_runs()
        return comparison.compare(reading.open_run(baseline), reading.open_run(candidate))
    return compare_tables([main_tables([path], options.table)[-1] for path in (baseline, candidate)], options)


def compare_tables(sides: Sequence[timer_report.Report], options: LogOptions) -> log_comparison.Gap:
    """Compare the baseline's table, which comes first, with the candidate's."""
    given = zip(sides, (options.baseline_programs, options.programs), strict=True)
    costs = [program_costs([side, *sides], files, options.workload) for side, files in given]
    return log_comparison.between(sides, costs, options.communication, options.step)


def program_costs(
    tables: Sequence[timer_report.Report], files: Sequence[Path], workload: str | None
) -> programs.Programs | None:
    """Cost the programs of the first table's build, from itself and `files`. Any table may tell the substeps."""
    metrics = [tables[0]] * (tables[0].format == "GT4Py") + (main_tables(files) if files else [])
    logs = [one for one in tables if one.format != "GT4Py"]
    return from_logs.program_costs(metrics, logs, workload)[0] if metrics else None


def calibrate(
    paths: Sequence[Path], options: LogOptions, cells: int | None, levels: int | None
) -> from_logs.Calibration:
    """Make a workload from logs, or from a recorded run."""
    if not any(map(detection.is_log, paths)):
        options.refuse_for_runs()
        runs = compatibility.by_mode([reading.open_run(path) for path in paths])
        return from_recording.of_run(explanation.Analysis(runs), cells, levels)
    return from_logs.of_reports(main_tables(paths, options.table), options.workload, cells, levels)
