"""Which table of a log is analysed, which of its timers is the step, and what lies inside that timer."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Final

from haloperf.attribution.logs import knowledge, means, nesting
from haloperf.attribution.logs.means import Timer
from haloperf.errors import InputError
from haloperf.results import bounds, timer_report, timer_tree
from haloperf.results.bounds import Bounds

WHOLE_PROGRAM: Final = "the program"
# These formats have ICON's timers, and print a timer with several parents at the top level.
ICON_FORMATS: Final = ("ICON", "haloperf")
_ROUNDING = 1.02  # An event may seem this much longer than the stage around it.


class NoSplitError(InputError):
    """A report lacks what a split needs, as an excerpt may. Its timers can still be shown and compared."""


@dataclasses.dataclass(frozen=True)
class Hints:
    """What the user says about a log: the timer to split, patterns for the exchange timers, and further rules."""

    step: str | None = None
    communication: Sequence[str] = ()
    known: knowledge.Knowledge = dataclasses.field(default_factory=knowledge.load)


@dataclasses.dataclass(frozen=True)
class Scope:
    """The part of a run that is split into causes. `timer` is None for the whole program.

    The timers `inside` are sure to lie in it. A `floating` one may also hold some of `elsewhere_s`, the time that the
    run spends outside the scope.
    """

    table: means.Table
    tree: nesting.Tree
    rules: Mapping[Timer, knowledge.Rule]
    timer: Timer | None
    steps: float | None
    inside: frozenset[Timer]
    floating: frozenset[Timer]
    elsewhere_s: float

    @property
    def name(self) -> str:
        """Return what to call it in a sentence."""
        return self.timer.name if self.timer else WHOLE_PROGRAM

    @property
    def timers(self) -> list[Timer]:
        """Return the timers that may lie inside, in the report's order."""
        return [timer for timer in self.table.timers if timer in self.inside or timer in self.floating]

    def role(self, timer: Timer) -> knowledge.Role | None:
        """Return a timer's role, if a rule gives it one."""
        return self.rules[timer].role if timer in self.rules else None

    def time(self) -> Bounds:
        """Return a rank's mean time in it, without a first call that spoils it."""
        if self.timer:
            return self.timer.steady_total or bounds.ZERO
        if whole := _program_time(self.table, self.tree):
            return whole
        raise NoSplitError(f"{self.table.report.place} lacks the program's whole time. Name a timer with --step.")


def main_table(reports: Sequence[timer_report.Report]) -> timer_report.Report:
    """Choose the table of a log that is analysed.

    A table with a step wins, then one that is about ranks, then the one with most ranks, and then the last.
    """

    def rating(report: timer_report.Report) -> tuple[bool, bool, int]:
        is_about_ranks = report.timers[0].kind not in ("accelerator", "threads")
        return bool(report.row(means.STEP)), is_about_ranks, report.ranks or 0

    return max(reversed(reports), key=rating)


def of_table(table: means.Table, hints: Hints, traits: Sequence[str] = ()) -> Scope:
    """Find the scope that the user named, or else the usual one. `traits` add to the report's own."""
    tree = nesting.Tree(table, hints.known.parents)
    rules = _rules(table, hints, traits)
    timer = _named(table, hints.step) if hints.step is not None else _usual(table)
    others = [other for other in table.timers if other is not timer and other.row.kind != "thread"]
    if timer is None:
        return Scope(table, tree, rules, None, None, frozenset(others), frozenset(), 0.0)

    inside = frozenset(other for other in others if timer in tree.ancestors(other))
    around = _around(table, tree, timer)
    candidates = [other for other in others if other not in inside and other not in tree.ancestors(timer)]
    floating = frozenset(other for other in candidates if _may_lie_in(timer, other, table, tree, rules))
    elsewhere_s = max(0.0, (around.s if around else 0.0) - _total_s(timer))
    if table.report.format in ICON_FORMATS:
        # ICON's `total` starts after the set-up. Where ranks only wait, they exchange nothing.
        by_role = [(rules[other].role, other) for other in candidates if other in rules and other not in floating]
        elsewhere_s -= sum(_total_s(other) for role, other in by_role if role == "waiting")
        elsewhere_s += max((_total_s(other) for role, other in by_role if role == "setup"), default=0.0)
    is_a_step = hints.step is not None or (timer.name == means.STEP and table.report.format in ICON_FORMATS)
    steps = table.calls_per_rank(timer.row) if is_a_step and timer.row.calls else None
    return Scope(table, tree, rules, timer, steps, inside, floating, max(0.0, elsewhere_s))


def namesakes(table: means.Table, name: str) -> list[Timer]:
    """Return the timers that `--step NAME` may mean, the longest first. PARENT/NAME tells them apart."""
    found = [timer for timer in table.timers if name in (timer.name, f"{timer.row.parent}/{timer.name}")]
    return sorted(found, key=_total_s, reverse=True)


def _rules(table: means.Table, hints: Hints, traits: Sequence[str]) -> dict[Timer, knowledge.Rule]:
    """Return the first rule that fits each timer. The user's patterns replace the usual exchange timers."""
    report = table.report
    features = [*table.by_name, *report.traits, *traits]
    rules = [rule for rule in hints.known.rules if rule.applies_to(report.format, features)]
    found = {timer: next((rule for rule in rules if rule.fits(timer.row)), None) for timer in table.timers}
    if hints.communication:
        for pattern in hints.communication:
            if not knowledge.any_matches((pattern,), table.by_name):
                raise InputError(f"--communication {pattern!r} matches no timer in {report.place}.")
        found = {timer: _as_the_user_says(timer, rule, tuple(hints.communication)) for timer, rule in found.items()}
    return {timer: rule for timer, rule in found.items() if rule}


def _as_the_user_says(timer: Timer, usual: knowledge.Rule | None, patterns: tuple[str, ...]) -> knowledge.Rule | None:
    if knowledge.any_matches(patterns, [timer.name]):
        apart, overlaps = (usual.apart, usual.overlaps) if usual else (False, ())
        return knowledge.Rule(role="exchange", names=patterns, covers="all", apart=apart, overlaps=overlaps)
    return None if usual and usual.role in ("exchange", "mixed") else usual


def _named(table: means.Table, name: str) -> Timer:
    if found := namesakes(table, name):
        return found[0]
    raise InputError(f"{table.report.place} has no timer {name!r}. 'haloperf table' lists them.")


def _usual(table: means.Table) -> Timer | None:
    if table.report.wall_s or table.report.format in ("PETSc", "Kokkos"):
        return None
    return table.by_name.get(means.STEP) or table.by_name.get(timer_tree.TOTAL_TIMER) or max(table.timers, key=_total_s)


def _total_s(timer: Timer) -> float:
    return timer.total.s if timer.total else 0.0


def _program_time(table: means.Table, tree: nesting.Tree) -> Bounds | None:
    """Return the report's wall time, or else the sum of the outermost timers of its tree."""
    if table.report.wall_s:
        return bounds.exactly(table.report.wall_s)
    rows = [timer for timer in table.timers if timer.row.depth is not None and timer.row.kind != "event"]
    outermost = [timer.total for timer in rows if not tree.parent(timer)]
    if not outermost or None in outermost:
        return None
    return bounds.total(total for total in outermost if total)


def _stage_around(tree: nesting.Tree, timer: Timer) -> Timer | None:
    """Return the PETSc stage that holds all of an event. An event that stays open during other stages has none."""
    stage = tree.parent(timer)
    if timer.row.kind != "event" or not stage:
        return None
    outlasts_it = stage.total and timer.total and timer.total.low_s > _ROUNDING * stage.total.s
    return None if outlasts_it else stage


def _around(table: means.Table, tree: nesting.Tree, timer: Timer) -> Bounds | None:
    """Return the time of the smallest part of the run that is sure to hold the scope and all floating timers."""
    if stage := _stage_around(tree, timer):
        return stage.total
    if table.report.format not in ICON_FORMATS and (whole := _program_time(table, tree)):
        return whole
    loop = table.by_name.get(timer_tree.TOTAL_TIMER) if table.report.format in ICON_FORMATS else None
    return (loop or max(table.timers, key=_total_s)).total


def _may_lie_in(
    scope: Timer, timer: Timer, table: means.Table, tree: nesting.Tree, rules: Mapping[Timer, knowledge.Rule]
) -> bool:
    """Tell whether some of a timer may lie in the scope, although the tree does not put it there."""
    root = tree.root(timer)
    if table.report.format in ICON_FORMATS:
        is_set_up = root in rules and rules[root].role == "setup"
        return not is_set_up and root.name != timer_tree.TOTAL_TIMER
    if timer.row.kind == "event":
        stage = _stage_around(tree, scope)
        return scope.row.kind == "event" and stage in (None, tree.parent(timer))
    return timer.row.depth is None or scope.row.depth is None
