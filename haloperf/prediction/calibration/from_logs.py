"""Calibrating a workload from ICON's timers and GT4Py's metrics, and saying how far its replay is from them."""

import dataclasses
from collections.abc import Sequence

from haloperf.attribution.logs import means, program_names, programs
from haloperf.errors import InputError
from haloperf.prediction.calibration import fitting, residuals, templates
from haloperf.results import provenance, run, timer_report
from haloperf.workload import format


class Calibration(provenance.Sourced, frozen=True):
    """A calibrated workload as TOML, with the distances of its replay from what was measured.

    The distances are of whole steps if `whole_steps` is set, and otherwise of timers without their exchanges.
    """

    toml: str
    distances: tuple[residuals.Distance, ...]
    notes: tuple[str, ...]
    warnings: tuple[run.Caveat, ...]
    whole_steps: bool = False


@dataclasses.dataclass(frozen=True)
class _Fit:
    """A workload with fitted costs, and what the fit had to assume."""

    workload: format.Workload
    assumed: str
    notes: Sequence[str]
    warnings: Sequence[run.Caveat] = ()
    kernels_s: dict[str, float] = dataclasses.field(default_factory=dict)  # Each program's, as measured per step.


def program_costs(
    metrics: Sequence[timer_report.Report], logs: Sequence[means.Table], workload: str | None
) -> tuple[programs.Programs, format.Workload | None]:
    """Return the programs' costs, and the workload that tells their calls per step if there is one.

    The first of `logs` is of the metrics' own build.
    """
    template = templates.choose(programs.repeated(metrics), workload, logs)
    known_calls = None
    if template:
        per_step, sections = templates.calls_per_step(template), templates.calls_per_section(template)
        known_calls = programs.KnownCalls(template.name, per_step, sections)
    steps = logs[0].steps if logs else None
    return programs.costs(metrics, known_calls, steps), template


def of_reports(
    reports: Sequence[timer_report.Report], workload: str | None, cells: int | None, levels: int | None
) -> Calibration:
    """Calibrate from one ICON table, from GT4Py metrics, or from both."""
    metrics = [report for report in reports if report.format == "GT4Py"]
    logs = [means.table_of(report) for report in reports if report.format != "GT4Py"]
    if len(logs) > 1 or any(log.report.format != "ICON" for log in logs):
        raise InputError("calibrate takes one ICON timer table, GT4Py metrics of the same build, or one recorded run.")
    fit = _fit_to_metrics(metrics, logs, workload) if metrics else _fit_to_timers(logs[0], workload)
    sources = ", ".join(report.source for report in reports)
    fitted = fitting.finished(fit.workload, sources, cells, levels, waits=bool(logs))

    measured_s = dict(fit.kernels_s)
    notes = list(fit.notes)
    ranks = 1
    if logs:
        ranks = logs[0].report.ranks or 1
        measured_s |= _timers_s(fitted, logs[0])
        if lacking := [section.timer for section in fitted.sections if section.timer not in measured_s]:
            notes.append(f"The log has no {' or '.join(lacking)} to hold the replay against.")
    if cells is None:
        notes.append("Without --cells, every rank gets these costs, whatever the grid. The grid sets the halos.")
    report_warnings = [caveat for report in reports for caveat in report.warnings]
    return Calibration(
        toml=residuals.as_toml(fitted),
        distances=tuple(residuals.distances(fitted, measured_s, ranks)),
        provenance=(
            *reports[0].provenance,
            provenance.modelled("the replay's times, by the arithmetic of the emulated device"),
            provenance.modelled(fit.assumed),
        ),
        notes=tuple(notes),
        warnings=(*report_warnings, *fit.warnings),
    )


def _fit_to_metrics(metrics: Sequence[timer_report.Report], logs: Sequence[means.Table], workload: str | None) -> _Fit:
    costs, template = program_costs(metrics, logs, workload)
    notes = []
    if not template:
        notes.append("No workload has these programs, so they run in a row. Add the exchanges by hand.")
    if not costs.host_per_step:
        notes.append("The metrics have no total, so the host's costs are 0.")
    fitted = fitting.from_metrics(template, costs)
    measured_s = program_names.respelled(costs.kernels_s, like=fitted.programs)
    kernels_s = {fitting.valid_name(name): time_s for name, time_s in measured_s.items()}
    return _Fit(fitted, costs.assumed, notes, costs.warnings, kernels_s)


def _fit_to_timers(log: means.Table, workload: str | None) -> _Fit:
    template = templates.choose([], workload, [log])
    if not template:
        raise InputError(f"No workload fits {log.report.place}.")
    assumed = f"the order of the step, the host's costs and the shares within each timer, from {template.name}"
    notes = []
    if "nh_solve.veltend" not in log.by_name:  # Only Fortran has this timer.
        notes.append("All of the timers' time is taken as kernels. For a Python port, add its GT4Py metrics.")
    return _Fit(fitting.from_timers(template, log), assumed, notes)


def _timers_s(workload: format.Workload, log: means.Table) -> dict[str, float]:
    """Return the measured time per step of those of a workload's timers that the log has."""
    names = [section.timer for section in workload.sections]
    names += [program.timer for program in workload.programs.values() if program.timer]
    return fitting.work_s(log, names)
