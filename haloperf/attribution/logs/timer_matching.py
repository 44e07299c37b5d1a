"""Finding the same timers in the reports of two builds, and a statistic that both have."""

import collections
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Final, NamedTuple, TypeAlias

from haloperf.attribution.logs import means, program_names, programs
from haloperf.attribution.runs import timer_changes
from haloperf.errors import InputError
from haloperf.results import timer_report

_RENAMED = {"nh_hdiff_run": "nh_hdiff", "nh_hdiff_run_initial": "nh_hdiff_initial_run"}
# Where ICON cuts names: in the aggregated table, and at each depth of a single rank's table.
_CUT_WIDTHS = (80, *range(29, 10, -3))
# Fortran times each compiled variant of a program by itself.
_VARIANT = re.compile(r"_(first|last|skip?)$")
_GT4PY_KINDS = ("total", "compute")
_MORE_OFTEN = 1.5  # From this ratio of calls per step on, single calls of a timer are not the same thing.

_NUMBERS = re.compile(r"\d+")
SHORTEST_CALL: Final = "t_min, the shortest call on any rank"
OPENS_MORE_OFTEN: Final = "per step, as it opens more often in one"

Statistic: TypeAlias = Callable[[timer_report.Row], float | None]
# In the order of preference. A PETSc stage in text has only its mean, which must stand beside its events' maxima.
_STATISTICS: Final[dict[str, Statistic]] = {
    SHORTEST_CALL: lambda row: None if row.kind in _GT4PY_KINDS else row.t_min_s,
    "compute, the mean call": lambda row: row.values.get("compute_steady_s") or row.values.get("compute_mean_s"),
    "total, the mean call": lambda row: row.values.get("total_steady_s") or row.values.get("total_mean_s"),
    "the total, as the mean over ranks": lambda row: (
        None if row.kind == "stage" and not row.totals_s else row.total_avg_s
    ),
    "the total, as the maximum over ranks": lambda row: row.total_avg_s if row.kind == "stage" else row.total_max_s,
    "the total, summed over processes": lambda row: None if row.kind in _GT4PY_KINDS else row.total_sum_s,
}


class TimerPair(timer_changes.TimerChange, frozen=True, kw_only=True):
    """One timer on both sides. The means are without first calls.

    `note` says where the times depart from the comparison's statistic.
    """

    parent: str | None = None
    candidate_name: str | None = None
    baseline_mean_s: float | None = None
    candidate_mean_s: float | None = None
    mean_ratio: float | None = None
    mean_gap_per_step_s: float | None = None
    self_mean_gap_per_step_s: float | None = None
    note: str | None = None


class Match(NamedTuple):
    """A pair with the timers that it was made of."""

    pair: TimerPair
    old: means.Timer | None
    new: means.Timer | None


class _Key(NamedTuple):
    """What makes a timer the same in two reports."""

    name: str
    group: str | None  # The parent, in the formats that repeat a name under several.
    occurrence: int


def usual_name(name: str) -> str:
    """Return the name that Fortran gives a timer which a port has renamed."""
    return _RENAMED.get(name, name)


def matches(baseline: means.Table, candidate: means.Table) -> tuple[str, list[Match]]:
    """Return the name of the statistic, and a match for each timer that either side has."""
    statistic = _shared_statistic(baseline.report, candidate.report)
    old_timers = _keyed(baseline, {})
    new_timers = _keyed(candidate, _resized_stages(candidate, baseline))
    if "ICON" in (baseline.report.format, candidate.report.format):
        _complete_cut_names(old_timers, new_timers)
        _complete_cut_names(new_timers, old_timers)
    found = []
    for key, timer in _either(old_timers, new_timers).items():
        old, new = old_timers.get(key), new_timers.get(key)
        found.append(Match(_pair(timer, old, new, _STATISTICS[statistic], (baseline, candidate)), old, new))
    return statistic, found


def of_programs(fortran: means.Table, costs: programs.Programs) -> list[TimerPair]:
    """Pair Fortran's timers of single programs with GT4Py's kernels.

    They are compared per step, because Fortran opens some of these timers twice for one call.
    """
    kernels_s = costs.kernels_s
    return [
        TimerPair(name, fortran_s, kernels_s.get(name), _ratio(fortran_s, kernels_s.get(name)), note="per step")
        for name, fortran_s in program_times_s(fortran, costs.costs).items()
    ]


def program_times_s(table: means.Table, names: Collection[str]) -> dict[str, float]:
    """Return the time per step of each of the named programs that ICON's table has, summed over its variants."""
    times_s: dict[str, float] = {}
    for name in dict.fromkeys(timer.name for timer in table.timers):
        program = _whole_name(_VARIANT.sub("", name), names) or _whole_name(name, names)
        time = table.per_step(name)
        if program and time:
            times_s[program] = times_s.get(program, 0.0) + time.s
    return times_s


def _shared_statistic(baseline: timer_report.Report, candidate: timer_report.Report) -> str:
    if (baseline.format == "GT4Py") != (candidate.format == "GT4Py"):
        raise InputError("GT4Py metrics and timers are not the same thing. Compare two timer reports, with --programs.")
    for name, statistic in _STATISTICS.items():
        if _has(baseline, statistic) and _has(candidate, statistic):
            return name
    unlike = "GT4Py's total and compute" if baseline.format == "GT4Py" else "Maxima, sums and counts of samples"
    raise InputError(
        f"{baseline.place} and {candidate.place} share no statistic in seconds. {unlike} are different things."
    )


def _has(report: timer_report.Report, statistic: Statistic) -> bool:
    return any(statistic(row) is not None for row in report.timers)


def _whole_name(name: str, whole_names: Iterable[str]) -> str | None:
    """Find a name among others, also if it was renamed, or if ICON has cut it and only one of them starts with it."""
    matches = [whole for whole in whole_names if whole.startswith(name) or program_names.other(whole).startswith(name)]
    for spelling in (name, program_names.other(name)):
        if spelling in matches:
            return spelling
    return matches[0] if len(matches) == 1 and len(name) in _CUT_WIDTHS else None


def _resized_stages(table: means.Table, other: means.Table) -> dict[str, str]:
    """Return the other report's name for each PETSc stage that differs only in numbers, such as a problem's size."""

    def unmatched(own: means.Table, opposite: means.Table) -> dict[str, list[str]]:
        by_letters = collections.defaultdict(list)
        for timer in own.timers:
            if timer.row.kind == "stage" and timer.name not in opposite.by_name:
                by_letters[_NUMBERS.sub("", timer.name)].append(timer.name)
        return by_letters

    others = unmatched(other, table)
    return {
        names[0]: others[letters][0]
        for letters, names in unmatched(table, other).items()
        if len(names) == len(others[letters]) == 1
    }


def _keyed(table: means.Table, stage_names: Mapping[str, str]) -> dict[_Key, means.Timer]:
    """Give each timer its key. `stage_names` renames some of PETSc's stages."""
    format = table.report.format
    timers: dict[_Key, means.Timer] = {}
    occurrences = collections.Counter[object]()
    for timer in table.timers:
        name = programs.name_of(timer.name) if format == "GT4Py" else usual_name(timer.name)
        name = stage_names.get(name, name) if timer.row.kind == "stage" else program_names.current(name)
        group = None
        if timer.row.parent and format in ("PETSc", "Kokkos", "CrayPat"):
            group = stage_names.get(timer.row.parent, timer.row.parent)
        occurrences[name, group] += 1
        timers[_Key(name, group, occurrences[name, group])] = timer
    return timers


def _complete_cut_names(timers: dict[_Key, means.Timer], others: dict[_Key, means.Timer]) -> None:
    """Move each timer whose name was cut to the key that it has on the other side."""
    by_start = collections.defaultdict(list)
    for other in others:
        if other not in timers:
            spellings = {other.name, program_names.other(other.name)}
            for start in {name[:width] for name in spellings for width in _CUT_WIDTHS}:
                by_start[start].append(other.name)
    for key in [key for key in timers if key not in others]:
        whole = _whole_name(key.name, by_start.get(key.name, ()))
        if whole and key._replace(name=whole) not in timers:
            timers[key._replace(name=whole)] = timers.pop(key)


def _either(old: dict[_Key, means.Timer], new: dict[_Key, means.Timer]) -> dict[_Key, means.Timer]:
    """Return the baseline's timers, and then those that only the candidate has."""
    return old | {key: timer for key, timer in new.items() if key not in old}


def _pair(
    shown: means.Timer,
    old: means.Timer | None,
    new: means.Timer | None,
    statistic: Statistic,
    tables: tuple[means.Table, means.Table],
) -> TimerPair:
    """Compare one timer. `shown` is the side's timer that gives the pair its name."""
    baseline, candidate = tables
    of_gt4py = baseline.report.format == "GT4Py"
    old_s, new_s = (statistic(timer.row) if timer else None for timer in (old, new))
    old_mean_s, new_mean_s = (_mean_call_s(timer) for timer in (old, new))
    note = None
    if old and new and _opens_differently(_calls_per_step(old, baseline), _calls_per_step(new, candidate)):
        old_s = old_mean_s = _per_step_s(old, baseline)
        new_s = new_mean_s = _per_step_s(new, candidate)
        note = OPENS_MORE_OFTEN
    elif of_gt4py and any(_is_spoiled(timer.row, statistic) for timer in (old, new) if timer):
        note = "a first call spoils the mean"
    return TimerPair(
        programs.name_of(shown.name) if of_gt4py else shown.name,
        old_s,
        new_s,
        _ratio(old_s, new_s),
        parent=shown.row.parent,
        candidate_name=new.name if new else None,
        baseline_mean_s=old_mean_s,
        candidate_mean_s=new_mean_s,
        mean_ratio=_ratio(old_mean_s, new_mean_s),
        note=note,
    )


def _mean_call_s(timer: means.Timer | None) -> float | None:
    return timer.steady_call_s if timer and timer.row.t_min_s is not None else None


def _per_step_s(timer: means.Timer, table: means.Table) -> float | None:
    time = table.per_step(timer.name)
    return time.s if time else None


def _calls_per_step(timer: means.Timer, table: means.Table) -> float:
    """Return a rank's calls in one step, or 0 if the report does not tell."""
    return table.calls_per_rank(timer.row) / table.steps if table.steps else 0


def _opens_differently(old_calls: float, new_calls: float) -> bool:
    fewer, more = sorted((old_calls, new_calls))
    return fewer >= 1 and more / fewer > _MORE_OFTEN


def _is_spoiled(row: timer_report.Row, statistic: Statistic) -> bool:
    """Tell whether a mean from GT4Py's text holds a long first call, which makes the deviation exceed it."""
    mean_s = statistic(row)
    metric = "compute" if mean_s == row.values.get("compute_mean_s") else "total"
    return row.calls is None and (row.values.get(f"{metric}_std_s") or 0) > (mean_s or 0)


def _ratio(old_s: float | None, new_s: float | None) -> float | None:
    return new_s / old_s if old_s and new_s is not None else None
