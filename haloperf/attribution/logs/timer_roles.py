"""Which table of a log to analyse, which of its timers is the step, and which are communication."""

import dataclasses
import fnmatch
import re
from collections.abc import Iterator, Sequence
from typing import Final, Literal, TypeAlias

from haloperf.attribution.logs import means
from haloperf.errors import InputError
from haloperf.results import timer_report, timer_tree

# A `waiting` timer holds nothing but waiting, and a `mixed` one holds other work besides its messages.
Role: TypeAlias = Literal["exchange", "waiting", "mixed"]

# These formats have ICON's timers, and count calls as ICON does.
ICON_FORMATS: Final = ("ICON", "haloperf")

_BY_NAME = re.compile(
    r"halo|exch|ghost|(?<![a-z])(mpi|comm|communicat\w*|(un)?pack|i?send|i?recv|allreduce)(?![a-z])", re.IGNORECASE
)
_NOT_BY_NAME = re.compile(r"Kokkos::View::|creat|setup|initial", re.IGNORECASE)
_PETSC_EXCHANGES = re.compile(r"(VecScatter|SFBcast(Op)?|SFReduce|SFFetchOp)(Begin|End)|VecReduceComm")
_PETSC_MIXED = re.compile(r"Vec(M?T?Dot|Norm)|BuildTwoSided|SFSetUp|(Vec|Mat)Assembly(Begin|End)|PetscBarrier")
_ICON_SUMS = ("global_sum", "ordglb_sum", "omp_global_sum")


@dataclasses.dataclass(frozen=True)
class Chosen:
    """A timer that counts as communication. Timers that are not `disjoint` may lie inside each other."""

    timer: means.Timer
    role: Role = "exchange"
    disjoint: bool = True


def main_table(reports: Sequence[timer_report.Report]) -> timer_report.Report:
    """Choose the table of a log that is analysed.

    A table with a step wins, then one that is no accelerator table, then the one with most ranks, and then the last.
    """

    def rating(report: timer_report.Report) -> tuple[bool, bool, int]:
        return bool(report.row(means.STEP)), report.timers[0].kind != "accelerator", report.ranks or 0

    return max(reversed(reports), key=rating)


def scope(table: means.Table, name: str | None) -> means.Timer | None:
    """Return the timer to split, which the user may have named. None stands for the whole program."""
    if name is not None:
        if name not in table.by_name:
            raise InputError(f"{table.report.place} has no timer {name!r}. 'haloperf table' lists them.")
        return table.by_name[name]
    if table.report.wall_s or table.report.format in ("PETSc", "Kokkos"):
        return None
    usual = table.by_name.get(means.STEP) or table.by_name.get(timer_tree.TOTAL_TIMER)
    return usual or max(table.timers, key=lambda timer: timer.total.s if timer.total else 0)


def communication(table: means.Table, within: means.Timer | None, patterns: Sequence[str]) -> list[Chosen]:
    """Choose the communication timers by the user's patterns, or else by the format's usual names.

    A timer inside another chosen one is left out, since its time is counted already.
    """
    report = table.report
    for pattern in patterns:
        if not any(_matches(timer, [pattern]) for timer in table.timers):
            raise InputError(f"--communication {pattern!r} matches no timer in {report.place}.")
    timers = [timer for timer in _inside(table, within) if timer.row.kind != "thread"]
    if patterns:
        matching = [timer for timer in timers if _matches(timer, patterns)]
        chosen = [Chosen(timer, disjoint=_is_disjoint(timer.row, report.format)) for timer in matching]
    else:
        chosen = list(_by_usual_names(timers, report.format))
    return _outermost(chosen, table)


def _matches(timer: means.Timer, patterns: Sequence[str]) -> bool:
    return any(timer.name == pattern or fnmatch.fnmatchcase(timer.name, pattern) for pattern in patterns)


def _outermost(chosen: Sequence[Chosen], table: means.Table) -> list[Chosen]:
    inner = {timer for choice in chosen for timer in _descendants(table, choice.timer)}
    outer = [choice for choice in chosen if choice.timer not in inner]
    if table.report.format not in ICON_FORMATS:
        return outer
    # ICON's names show the nesting even where the tree is lost: exch_data.wait is inside exch_data.
    prefixes = tuple(f"{choice.timer.name}." for choice in chosen)
    return [choice for choice in outer if not choice.timer.name.startswith(prefixes)]


def _descendants(table: means.Table, parent: means.Timer) -> Iterator[means.Timer]:
    if parent.row.depth is None:
        return
    for timer in table.timers[table.timers.index(parent) + 1 :]:
        if timer.row.depth is None or timer.row.depth <= parent.row.depth:
            return
        yield timer


def _inside(table: means.Table, within: means.Timer | None) -> list[means.Timer]:
    """List the timers that may lie inside another.

    ICON prints a timer with several parents at the top level, so only the trees of other formats tell what is outside.
    """
    has_tree = table.report.format not in ICON_FORMATS
    if within and has_tree and within.row.depth is not None and within.row.kind != "event":
        return list(_descendants(table, within))
    return [timer for timer in table.timers if timer is not within]


def _is_disjoint(row: timer_report.Row, format: timer_report.Format) -> bool:
    if format == "PETSc":
        return bool(_PETSC_EXCHANGES.fullmatch(row.name))
    if format in ICON_FORMATS:
        return row.name.endswith(".exch") or row.name in _ICON_SUMS or (row.depth or 0) > 1
    return row.depth is not None or row.kind != "region"


def _by_usual_names(timers: Sequence[means.Timer], format: timer_report.Format) -> Iterator[Chosen]:
    if format in ICON_FORMATS:
        return _of_icon(timers)
    if format == "CrayPat":
        return _of_craypat(timers)
    if format == "PETSc":
        return _of_petsc(timers)
    named = (timer for timer in timers if _BY_NAME.search(timer.name) and not _NOT_BY_NAME.search(timer.name))
    return (Chosen(timer, disjoint=_is_disjoint(timer.row, format)) for timer in named)


def _of_icon(timers: Sequence[means.Timer]) -> Iterator[Chosen]:
    """Choose exch_data or the dycore's own exchange timers, whichever hold more time, and the global sums.

    exch_data is around every exchange, so it holds the others, unless GHEX has taken those over.
    """

    def weight(group: Sequence[means.Timer]) -> tuple[float, int]:
        return sum(timer.row.total_avg_s or 0 for timer in group), len(group)

    general = [timer for timer in timers if timer.name == "exch_data"]
    dycore = [timer for timer in timers if timer.name.endswith(".exch")]
    if exchanges := max(general, dycore, key=weight):
        yield from map(Chosen, exchanges)
        yield from (Chosen(timer) for timer in timers if timer.name in _ICON_SUMS)


def _of_craypat(timers: Sequence[means.Timer]) -> Iterator[Chosen]:
    for timer in timers:
        if timer.name == "MPI" or timer.name.lower().startswith("mpi_"):
            only_waits = timer.name == "MPI_SYNC" or timer.name.endswith("(sync)")
            yield Chosen(timer, "waiting" if only_waits else "exchange")


def _of_petsc(timers: Sequence[means.Timer]) -> Iterator[Chosen]:
    for timer in timers:
        if _PETSC_EXCHANGES.fullmatch(timer.name):
            yield Chosen(timer, "exchange")
        elif _PETSC_MIXED.fullmatch(timer.name):
            yield Chosen(timer, "mixed")
