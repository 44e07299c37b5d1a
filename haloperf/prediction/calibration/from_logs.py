"""From reports to a workload's text, and how good it is."""

from collections.abc import Sequence

from haloperf.attribution.logs import means, programs
from haloperf.errors import InputError
from haloperf.prediction.calibration import fitting, residuals, templates
from haloperf.results import provenance, run, timer_report
from haloperf.workload import format


class Calibration(provenance.Sourced, frozen=True):
    """`toml` is the workload. The distances are of timers without their exchanges, or of `whole_steps`."""

    toml: str
    distances: tuple[residuals.Distance, ...]
    notes: tuple[str, ...]
    warnings: tuple[run.Caveat, ...]
    whole_steps: bool = False


def program_costs(
    metrics: Sequence[timer_report.Report], logs: Sequence[timer_report.Report], workload: str | None
) -> tuple[programs.Programs, format.Workload | None]:
    """Cost the programs by the calls of their workload. The first log is of the metrics' own build."""
    template = templates.choose({programs.name_of(row.name) for one in metrics for row in one.timers}, workload, logs)
    schedule = (template.name, templates.calls_per_step(template)) if template else None
    return programs.costs(metrics, schedule, means.steps(logs[0]) if logs else None), template


def of_reports(
    reports: Sequence[timer_report.Report], workload: str | None, cells: int | None, levels: int | None
) -> Calibration:
    """Take one ICON table, GT4Py metrics, or both."""
    metrics, logs = ([one for one in reports if (one.format == "GT4Py") == wanted] for wanted in (True, False))
    if logs[1:] or any(one.format != "ICON" for one in logs):
        raise InputError("calibrate takes one ICON timer table, GT4Py metrics of the same build, or one recorded run.")
    warnings, notes = [caveat for one in reports for caveat in one.warnings], []
    measured_s: dict[str, float] = {}
    if metrics:
        costs, template = program_costs(metrics, logs, workload)
        fitted, assumed = fitting.from_metrics(template, costs), costs.assumed
        warnings += costs.warnings
        notes += ["No workload has these programs, so they run in a row. Add the exchanges by hand."] * (not template)
        notes += ["The metrics have no total, so the host's costs are 0."] * (not costs.per_step("host"))
        kernels = {name: c.kernel.s * c.calls_per_step for name, c in costs.costs.items() if c.kernel}
        measured_s = {fitting.valid_name(name): s for name, s in kernels.items()}
    else:
        template = templates.choose([], workload, logs)
        if not template:
            raise InputError(f"No workload fits {logs[0].place}.")
        fitted = fitting.from_timers(template, logs[0])
        assumed = f"the order of the step, the host's costs and the shares within each timer, from {template.name}"
        if not logs[0].row("nh_solve.veltend"):
            notes.append("All of the timers' time is taken as kernels. For a Python port, add its GT4Py metrics.")
    fitted = fitting.finished(fitted, ", ".join(one.source for one in reports), cells, levels, waits=bool(logs))
    for timers in logs:
        names = [
            *(section.timer for section in fitted.sections),
            *(p.timer for p in fitted.programs.values() if p.timer),
        ]
        measured_s |= {name: s for name in names if (s := fitting.work_s(timers, name)) is not None}
        if lacking := [section.timer for section in fitted.sections if section.timer not in measured_s]:
            notes.append(f"The log has no {' or '.join(lacking)} to hold the replay against.")
    if cells is None:
        notes.append("Without --cells, every rank gets these costs, whatever the grid. The grid sets the halos.")
    ranks = (logs[0].ranks if logs else None) or 1
    return Calibration(
        toml=residuals.as_toml(fitted),
        distances=tuple(residuals.distances(fitted, measured_s, ranks)),
        provenance=(
            *reports[0].provenance,
            provenance.modelled("the replay's times, by the arithmetic of the emulated device"),
            provenance.modelled(assumed),
        ),
        notes=tuple(notes),
        warnings=tuple(warnings),
    )
