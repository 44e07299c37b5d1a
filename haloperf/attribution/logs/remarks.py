"""What a reader must be told besides a log's causes: what the split leaves out, and what it rests on."""

from collections.abc import Iterator, Sequence

from haloperf import units
from haloperf.attribution.logs import doubts, means, scopes, waiting
from haloperf.results import run, timer_report, timer_tree

_WORTH_A_NOTE = 0.005  # Of the scope's time.
_MUCH_OUTSIDE = 0.1  # Of the time loop.
_MOST_OUTSIDE_TIMERS = 3


def of_waits(parted: waiting.Parted, whole_s: float) -> Iterator[str]:
    """Say what each long wait is for."""
    for wait in parted.waits:
        if wait.rule.note and wait.mean.s >= _WORTH_A_NOTE * whole_s:
            yield f"{wait.row.name} takes {_percent(min(wait.mean.s, whole_s), whole_s)}. {wait.rule.note}"


def of_doubts(found: Sequence[doubts.Doubt], whole_s: float) -> Iterator[str]:
    """Spell the doubts that matter, the largest first."""
    for doubt in sorted(found, key=lambda doubt: -doubt.s):
        if doubt.s >= _WORTH_A_NOTE * whole_s:
            yield _of_doubt(doubt, whole_s)


def of_scope(scope: scopes.Scope, whole_s: float) -> Iterator[str]:
    """Say what the times are of, where that is not a step."""
    report = scope.table.report
    if report.format == "Kokkos" and scope.table.ranks is None and report.timers[0].total_sum_s is not None:
        yield "The times are sums over all processes in the report."
    is_a_part = scope.timer and (scope.timer.row.kind == "stage" or scope.name == means.STEP)
    if scope.steps is None and not is_a_part:
        yield _of_whole_program(scope, whole_s)


def warnings(scope: scopes.Scope, step: str | None) -> Iterator[run.Caveat]:
    """Warn of a first call, of other timers that `--step` may have meant, and of time outside the step."""
    if not scope.timer:
        return
    if scope.timer.first_call:
        yield _of_first_call(scope.timer.first_call)
    if step is not None and (others := scopes.namesakes(scope.table, step)[1:]):
        paths = doubts.listed(f"{timer.row.parent}/{timer.name}" for timer in others)
        message = (
            f"{step} stands in {len(others) + 1} stages or parents. This is the one in {scope.timer.row.parent}, "
            f"which takes longest. --step also takes {paths}."
        )
        yield run.Caveat(kind="step-choice", message=message)
    if step is None:
        yield from _of_time_outside(scope, scope.timer)
        yield from _of_timers_beside(scope)


def other_tables(report: timer_report.Report, reports: Sequence[timer_report.Report]) -> Iterator[run.Caveat]:
    """Warn that a log has more tables than the one that was analysed."""
    if len(reports) < 2:
        return
    numbered = list(enumerate(reports, 1))
    others = sorted((pair for pair in numbered if pair[1] is not report), key=lambda pair: -(pair[1].ranks or 0))
    number = next(number for number, other in numbered if other is report)
    message = (
        f"This is table {number} of {len(reports)}. The others may be further components of a coupled job, or other "
        f"runs: {doubts.listed(_table(*pair) for pair in others)}. --table N explains one."
    )
    yield run.Caveat(kind="other-tables", message=message)


def _table(number: int, report: timer_report.Report) -> str:
    facts = [report.format, f"line {report.line}" if report.line else ""]
    facts.append(units.counted(report.ranks, "rank") if report.ranks else "")
    return f"table {number} ({'; '.join(filter(None, facts))})"


def _percent(part_s: float, whole_s: float) -> str:
    return f"{part_s / whole_s * 100:.1f} %"


def _of_doubt(doubt: doubts.Doubt, whole_s: float) -> str:
    place = f", in {doubts.listed(doubt.timers)}," if doubt.timers else ""
    counted = (
        "is unexplained" if doubt.counted_as == "unexplained" else f"counts as {doubt.counted_as}, but is in doubt"
    )
    return f"{_percent(doubt.s, whole_s)}{place} {counted}. {doubt.reason}"


def _of_whole_program(scope: scopes.Scope, whole_s: float) -> str:
    stages = [(timer.total.s, timer.name) for timer in scope.table.timers if timer.row.kind == "stage" and timer.total]
    if len(stages) < 2:
        return f"This is all of {scope.name}, with any set-up inside it. --step TIMER splits one timer's calls."
    shares = doubts.listed(f"{name} {_percent(time_s, whole_s)}" for time_s, name in sorted(stages, reverse=True))
    return f"This is all stages together, with any set-up: {shares}. --step STAGE splits one."


def _of_first_call(call: means.FirstCall) -> run.Caveat:
    spell = units.format_duration
    message = (
        f"One call of {call.timer} took {spell(call.t_max_s)}, probably the first, which compiles. It spoils "
        f"t_avg ({spell(call.t_avg_s)} against t_min {spell(call.t_min_s)}). The steady-state mean without it "
        f"is {spell(call.steady.s)}, or less if other calls compile too."
    )
    return run.Caveat(kind="first-call", message=message)


def _of_timers_beside(scope: scopes.Scope) -> Iterator[run.Caveat]:
    """Warn if the other timers at the top of the tree hold much time."""
    found = sorted(((timer.total.s, timer.name) for timer in scope.beside if timer.total), reverse=True)
    outside_s = sum(time_s for time_s, _ in found)
    if outside_s > _MUCH_OUTSIDE * (outside_s + scope.time().s):
        message = (
            f"The verdict leaves out {units.format_duration(outside_s)} beside {scope.name}, in "
            f"{doubts.listed(name for _, name in found)}. A parent around all of them splits the whole."
        )
        yield run.Caveat(kind="outside-step", message=message)


def _of_time_outside(scope: scopes.Scope, step: means.Timer) -> Iterator[run.Caveat]:
    """Warn if much of ICON's time loop lies outside the step, as output does."""
    loop = scope.table.by_name.get(timer_tree.TOTAL_TIMER)
    if not (loop and loop.total and step.total and step.steady_total) or loop is step:
        return
    outside_s = loop.total.s - step.total.s
    loop_s = outside_s + step.steady_total.s
    if outside_s <= _MUCH_OUTSIDE * loop_s:
        return
    found = []
    for timer in scope.table.timers:
        is_outside = loop in scope.tree.ancestors(timer) and timer is not step and timer not in scope.inside
        is_unplaced_output = timer in scope.floating and scope.role(timer) in ("output", "waiting")
        if timer.total and timer.total.s > _WORTH_A_NOTE * loop_s and (is_outside or is_unplaced_output):
            found.append((timer.total.s, timer.name))
    largest = sorted(found, reverse=True)[:_MOST_OUTSIDE_TIMERS]
    timers = ", ".join(f"{name} takes {units.format_duration(time_s)}" for time_s, name in largest)
    message = (
        f"{step.name} is only {_percent(step.steady_total.s, loop_s)} of the time loop, and the verdict leaves out the "
        f"other {units.format_duration(outside_s)}{': ' if timers else ''}{timers}. --step total splits all of it."
    )
    yield run.Caveat(kind="outside-step", message=message)
