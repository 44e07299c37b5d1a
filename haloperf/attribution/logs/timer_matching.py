"""The same timers in two builds' reports, and a statistic that both have."""

import collections
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Final, TypeAlias

from haloperf.attribution.logs import means, programs
from haloperf.attribution.runs import comparison
from haloperf.errors import InputError
from haloperf.results import timer_report

_RENAMED = {"nh_hdiff_run": "nh_hdiff", "nh_hdiff_run_initial": "nh_hdiff_initial_run"}
_CUT_WIDTHS = (80, *range(29, 10, -3))  # The aggregated table's, and that of one rank's at each depth.
# Fortran times each compiled variant of a program by itself.
_VARIANT = re.compile(r"_(first|last|skip?)$")

Statistic: TypeAlias = Callable[[timer_report.Row], float | None]
_STATISTICS: Final[dict[str, Statistic]] = {
    "t_min, the shortest call on any rank": lambda row: None if row.kind in ("total", "compute") else row.t_min_s,
    "compute, the mean call": lambda row: row.values.get("compute_steady_s") or row.values.get("compute_mean_s"),
    "total, the mean call": lambda row: row.values.get("total_steady_s") or row.values.get("total_mean_s"),
    "the total, as the mean over ranks": lambda row: (
        None if row.kind == "stage" and not row.totals_s else row.total_avg_s
    ),
    "the total, as the maximum over ranks": lambda row: row.total_avg_s if row.kind == "stage" else row.total_max_s,
    "the total, summed over processes": lambda row: None if row.kind in ("total", "compute") else row.total_sum_s,
}


class TimerPair(comparison.TimerChange, frozen=True, kw_only=True):
    """`note` says where a row departs from the comparison's statistic. The means are without first calls."""

    parent: str | None = None
    candidate_name: str | None = None
    baseline_mean_s: float | None = None
    candidate_mean_s: float | None = None
    mean_ratio: float | None = None
    note: str | None = None


def usual_name(name: str) -> str:
    """Undo the renaming between builds."""
    return _RENAMED.get(name, name)


def pairs(baseline: timer_report.Report, candidate: timer_report.Report) -> tuple[str, list[TimerPair]]:
    """Name the statistic, and list the timers of either side."""
    if (baseline.format == "GT4Py") != (candidate.format == "GT4Py"):
        raise InputError("GT4Py metrics and timers are not the same thing. Compare two timer reports, with --programs.")
    sides = baseline, candidate
    usable = (
        item for item in _STATISTICS.items() if all(any(item[1](row) is not None for row in s.timers) for s in sides)
    )
    if not (found := next(usable, None)):
        raise InputError(
            f"{baseline.place} and {candidate.place} share no statistic in seconds. GT4Py's total and compute are "
            "different things, and so are maxima and sums over ranks."
        )
    return found[0], [_pair(old, new, found[1], baseline, candidate) for old, new in _matched(baseline, candidate)]


def of_programs(timers: timer_report.Report, costs: programs.Programs) -> list[TimerPair]:
    """Set Fortran's timers of single programs against GT4Py's kernels, per step: they open twice for some calls."""
    before = program_times_s(timers, costs.costs)
    after = {name: cost.kernel.s * cost.calls_per_step for name, cost in costs.costs.items() if cost.kernel}
    return [
        TimerPair(name, s, after.get(name), _ratio(s, after.get(name)), note="per step") for name, s in before.items()
    ]


def program_times_s(timers: timer_report.Report, names: Iterable[str]) -> dict[str, float]:
    """Return the time per step of each of the programs that ICON's table has, in all their variants."""
    names, found = list(names), collections.defaultdict[str, float](float)
    for name in dict.fromkeys(row.name for row in timers.timers):
        whole = _whole_name(_VARIANT.sub("", name), names) or _whole_name(name, names)
        if whole and (time := means.per_step(timers, name)):
            found[whole] += time.s
    return dict(found)


def _whole_name(name: str, names: Iterable[str]) -> str | None:
    longer = [other for other in names if other.startswith(name)]
    return name if name in longer else longer[0] if len(longer) == 1 and len(name) in _CUT_WIDTHS else None


def _matched(
    baseline: timer_report.Report, candidate: timer_report.Report
) -> Iterator[tuple[timer_report.Row | None, timer_report.Row | None]]:
    old, new = _keyed(baseline), _keyed(candidate)
    if "ICON" in (baseline.format, candidate.format):
        for short, long in ((old, new), (new, old)):
            for key in [key for key in short if key not in long]:
                if whole := _whole_name(key[0], [other[0] for other in long if other not in short]):
                    short[whole, *key[1:]] = short.pop(key)
    return ((old.get(key), new.get(key)) for key in old | new)


def _keyed(timers: timer_report.Report) -> dict[tuple[str, object, int], timer_report.Row]:
    """A stage's name may hold the problem's size, so its events go by its number."""
    keyed: dict[tuple[str, object, int], timer_report.Row] = {}
    seen, stage = collections.Counter[object](), 0
    for row in timers.timers:
        stage += row.kind == "stage"
        name = programs.name_of(row.name) if timers.format == "GT4Py" else usual_name(row.name)
        key = ("" if row.kind == "stage" else name), stage or (row.parent if timers.format == "Kokkos" else None)
        seen[key] += 1
        keyed[*key, seen[key]] = row
    return keyed


def _pair(
    old: timer_report.Row | None,
    new: timer_report.Row | None,
    statistic: Statistic,
    baseline: timer_report.Report,
    candidate: timer_report.Report,
) -> TimerPair:
    sides = (old, baseline), (new, candidate)
    values = [statistic(row) if row else None for row, _ in sides]
    steady = [
        means.steady_call_s(row, timers.ranks) if row and row.t_min_s is not None else None for row, timers in sides
    ]
    note = None
    if old and new and _opens_differently(old, new, baseline, candidate):
        per_step = (means.per_step(timers, row.name) for row, timers in ((old, baseline), (new, candidate)))
        values = steady = [time.s if time else None for time in per_step]
        note = "per step, as it opens more often in one"
    elif baseline.format == "GT4Py" and any(_spoiled(row, statistic) for row in (old, new) if row):
        note = "a first call spoils the mean"
    first = old or new or timer_report.Row(name="")
    return TimerPair(
        programs.name_of(first.name) if baseline.format == "GT4Py" else first.name,
        values[0],
        values[1],
        _ratio(*values),
        parent=first.parent,
        candidate_name=new.name if new else None,
        baseline_mean_s=steady[0],
        candidate_mean_s=steady[1],
        mean_ratio=_ratio(*steady),
        note=note,
    )


def _spoiled(row: timer_report.Row, statistic: Statistic) -> bool:
    metric = "compute" if statistic(row) == row.values.get("compute_mean_s") else "total"
    return row.calls is None and (row.values.get(f"{metric}_std_s") or 0) > (statistic(row) or 0)


def _opens_differently(
    old: timer_report.Row, new: timer_report.Row, baseline: timer_report.Report, candidate: timer_report.Report
) -> bool:
    rates = [
        (row.calls or 0) / (timers.ranks or 1) / steps
        for row, timers in ((old, baseline), (new, candidate))
        if (steps := means.steps(timers))
    ]
    return len(rates) == 2 and min(rates) >= 1 and max(rates) / min(rates) > 1.5


def _ratio(old: float | None, new: float | None) -> float | None:
    return new / old if old and new is not None else None
