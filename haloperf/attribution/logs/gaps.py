"""Where the difference between two builds' steps lies: in which timers, and in which GT4Py programs."""

import dataclasses
from collections.abc import Mapping, Sequence

import msgspec

from haloperf.attribution.logs import program_names, programs, scopes, timer_matching
from haloperf.attribution.logs.means import Timer
from haloperf.attribution.logs.timer_matching import Match, TimerPair
from haloperf.results import run
from haloperf.results.bounds import Bounds


class ProgramGap(run.Record, frozen=True):
    """What one GT4Py program adds to the candidate's step. A part is None unless both sides have its metric."""

    name: str
    gap_per_step_s: float
    kernel_gap_per_step_s: float | None
    host_gap_per_step_s: float | None


@dataclasses.dataclass(frozen=True)
class _Gap:
    """One timer's part of the step's difference, by the comparison's statistic and by the means."""

    by_statistic_s: float | None
    by_means_s: float | None
    in_every_step: bool


def placed(matches: Sequence[Match], old: scopes.Scope, new: scopes.Scope, statistic: str) -> list[TimerPair]:
    """Return the pairs with their parts of the step's difference, with and without their children's."""
    gaps = {match.old: _gap(match, old, new, statistic) for match in matches if match.old and match.new}
    pairs = []
    for match in matches:
        if not (match.old and match.new and (gap := gaps.get(match.old))):
            pairs.append(match.pair)
            continue
        own = _own(match.old, match.new, gaps, old, new, statistic)
        pairs.append(
            msgspec.structs.replace(
                match.pair,
                gap_per_step_s=gap.by_statistic_s,
                self_gap_per_step_s=own.by_statistic_s if own else None,
                mean_gap_per_step_s=gap.by_means_s,
                self_mean_gap_per_step_s=own.by_means_s if own else None,
            )
        )
    return pairs


def of_programs(old: programs.Programs, new: programs.Programs) -> list[ProgramGap]:
    """Rank the programs that both builds run by what each adds to the step, the largest loss first."""
    new_costs = program_names.respelled(new.costs, like=old.costs)
    gaps = []
    for name, before in old.costs.items():
        if not (after := new_costs.get(name)):
            continue
        parts_s = [
            later.s * after.calls_per_step - earlier.s * before.calls_per_step if earlier and later else None
            for earlier, later in ((before.kernel, after.kernel), (before.host, after.host))
        ]
        if known_s := [part_s for part_s in parts_s if part_s is not None]:
            gaps.append(ProgramGap(name, sum(known_s), *parts_s))
    return sorted(gaps, key=lambda gap: -gap.gap_per_step_s)


def with_programs(pairs: Sequence[TimerPair], by_program: Sequence[ProgramGap]) -> list[TimerPair]:
    """Give the rows of two tables of metrics their programs' gaps. A program's first variant stands for all."""
    gaps = {gap.name: gap.gap_per_step_s for gap in by_program}
    with_gaps = []
    for pair in pairs:
        gap_s = gaps.pop(pair.name, None)
        with_gaps.append(msgspec.structs.replace(pair, gap_per_step_s=gap_s, self_gap_per_step_s=gap_s))
    return with_gaps


def _gap(match: Match, old: scopes.Scope, new: scopes.Scope, statistic: str) -> _Gap | None:
    """Return a timer's part of the difference, or None if it is no part of the step."""
    if not (match.old and match.new and _is_in_step(match.old, old) and _is_in_step(match.new, new)):
        return None
    if (old.steps is None) != (new.steps is None):
        return None
    old_calls, new_calls = _calls_per_step(match.old, old), _calls_per_step(match.new, new)
    by_means_s = None
    if match.old.steady_total and match.new.steady_total and not match.old.counts_samples:
        by_means_s = match.new.steady_total.s / (new.steps or 1) - match.old.steady_total.s / (old.steps or 1)
    before_s, after_s = match.pair.baseline_s, match.pair.candidate_s
    if match.pair.note == timer_matching.OPENS_MORE_OFTEN:
        by_statistic_s = by_means_s
    elif before_s is None or after_s is None:
        by_statistic_s = None
    elif statistic == timer_matching.SHORTEST_CALL and old.steps is None:
        # A whole run holds every call, and not only the shortest.
        before, after = _in_whole_run(match.old, old), _in_whole_run(match.new, new)
        by_statistic_s = after.s - before.s if before and after else None
    elif statistic == timer_matching.SHORTEST_CALL:
        by_statistic_s = after_s * new_calls - before_s * old_calls
    else:
        by_statistic_s = after_s / (new.steps or 1) - before_s / (old.steps or 1)
    return _Gap(by_statistic_s, by_means_s, min(old_calls, new_calls) >= 1)


def _in_whole_run(timer: Timer, scope: scopes.Scope) -> Bounds | None:
    """Return a timer's total, with a first call only if the scope's time has that too."""
    return timer.steady_total if scope.timer and scope.timer.first_call else timer.total


def _is_in_step(timer: Timer, scope: scopes.Scope) -> bool:
    if timer is scope.timer:
        return True
    runs_once = (scope.steps or 0) > 1 and scope.table.calls_per_rank(timer.row) == 1
    return scope.may_be_a_part(timer) and not runs_once


def _calls_per_step(timer: Timer, scope: scopes.Scope) -> float:
    return scope.table.calls_per_rank(timer.row) / (scope.steps or 1)


def _own(
    before: Timer, after: Timer, gaps: Mapping[Timer, _Gap | None], old: scopes.Scope, new: scopes.Scope, statistic: str
) -> _Gap | None:
    """Return a timer's gap less those of its children that both builds have, if it is known what they are."""
    gap = gaps[before]
    if gap is None or before.row.kind in ("stage", "event"):  # PETSc's events overlap in unknown ways.
        return None
    if not old.tree.is_placed(before):
        if before.row.kind in ("for", "reduce", "scan"):
            return gap
        if before.row.self_avg_s is None or after.row.self_avg_s is None:
            return None
        self_s = after.row.self_avg_s / (new.steps or 1) - before.row.self_avg_s / (old.steps or 1)
        return _Gap(self_s, self_s, gap.in_every_step)
    children = [child for timer in old.tree.children(before) if (child := gaps.get(timer))]
    # The shortest step holds nothing that runs only now and then, such as radiation.
    in_statistic = [child for child in children if child.in_every_step or statistic != timer_matching.SHORTEST_CALL]
    return _Gap(
        _less(gap.by_statistic_s, [child.by_statistic_s for child in in_statistic]),
        _less(gap.by_means_s, [child.by_means_s for child in children]),
        gap.in_every_step,
    )


def _less(whole_s: float | None, parts_s: Sequence[float | None]) -> float | None:
    return None if whole_s is None else whole_s - sum(part_s or 0 for part_s in parts_s)
