"""Which of a report's timers is the step, and which are communication."""

import dataclasses
import fnmatch
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from haloperf.attribution.logs import means
from haloperf.errors import InputError
from haloperf.results import timer_report, timer_tree

_BY_NAME = re.compile(
    r"halo|exch|ghost|(?<![a-z])(mpi|comm|communicat\w*|(un)?pack|i?send|i?recv|allreduce)(?![a-z])", re.IGNORECASE
)
_NOT_BY_NAME = re.compile(r"Kokkos::View::|creat|setup|initial", re.IGNORECASE)
_PETSC_APART = re.compile(r"(VecScatter|SFBcast(Op)?|SFReduce|SFFetchOp)(Begin|End)|VecReduceComm")
_PETSC_MIXED = re.compile(r"Vec(M?T?Dot|Norm)|BuildTwoSided|SFSetUp|(Vec|Mat)Assembly(Begin|End)|PetscBarrier")
_ICON_SUMS = ("global_sum", "ordglb_sum", "omp_global_sum")


@dataclasses.dataclass(frozen=True)
class Chosen:
    """`mixed` timers also hold other work. Those that are not `apart` may lie inside each other."""

    row: timer_report.Row
    role: Literal["exchange", "waiting", "mixed"] = "exchange"
    apart: bool = True


def main_table(reports: Sequence[timer_report.Report]) -> timer_report.Report:
    """Choose the last table of a log that has a step, or else that has most ranks and is no side table."""

    def rating(timers: timer_report.Report) -> tuple[bool, bool, int]:
        return bool(timers.row(means.STEP)), timers.timers[0].kind != "accelerator", timers.ranks or 0

    return max(reversed(reports), key=rating)


def scope(timers: timer_report.Report, name: str | None) -> timer_report.Row | None:
    """Return the timer to split. None stands for the whole program, where the report states its time."""
    if name is not None:
        if not (row := timers.row(name)):
            raise InputError(f"{timers.place} has no timer {name!r}. 'haloperf table' lists them.")
        return row
    if timers.wall_s or timers.format in ("PETSc", "Kokkos"):
        return None
    ranks = means.ranks_seen(timers)
    named = timers.row(means.STEP) or timers.row(timer_tree.TOTAL_TIMER)
    return named or max(timers.timers, key=lambda row: mean.s if (mean := means.per_rank(row, timers, ranks)) else 0)


def communication(
    timers: timer_report.Report, within: timer_report.Row | None, patterns: Sequence[str]
) -> list[Chosen]:
    """Choose by the user's patterns, or else by the format's usual names. No timer's child is chosen with it."""
    for pattern in patterns:
        if not any(_matches(row, [pattern]) for row in timers.timers):
            raise InputError(f"--communication {pattern!r} matches no timer in {timers.place}.")
    rows = [row for row in _inside(timers, within) if row.kind != "thread"]
    chosen = (
        [Chosen(row, apart=_apart(row, timers)) for row in rows if _matches(row, patterns)]
        if patterns
        else list(_usual(rows, timers))
    )
    inner = {id(row) for one in chosen for row in _descendants(timers, one.row)}
    prefixes = tuple(f"{one.row.name}." for one in chosen if timers.format in ("ICON", "haloperf"))
    return [one for one in chosen if id(one.row) not in inner and not one.row.name.startswith(prefixes)]


def _matches(row: timer_report.Row, patterns: Sequence[str]) -> bool:
    return any(row.name == pattern or fnmatch.fnmatchcase(row.name, pattern) for pattern in patterns)


def _descendants(timers: timer_report.Report, parent: timer_report.Row) -> Iterator[timer_report.Row]:
    start = next(index for index, row in enumerate(timers.timers) if row is parent)
    for row in timers.timers[start + 1 :] if parent.depth is not None else ():
        if row.depth is None or row.depth <= (parent.depth or 0):
            return
        yield row


def _inside(timers: timer_report.Report, within: timer_report.Row | None) -> list[timer_report.Row]:
    """ICON prints a timer with several parents at the top level, so only other trees tell what is outside."""
    if within and within.depth is not None and timers.format not in ("ICON", "haloperf") and within.kind != "event":
        return list(_descendants(timers, within))
    return [row for row in timers.timers if row is not within]


def _apart(row: timer_report.Row, timers: timer_report.Report) -> bool:
    if timers.format == "PETSc":
        return bool(_PETSC_APART.fullmatch(row.name))
    if timers.format in ("ICON", "haloperf"):
        return row.name.endswith(".exch") or row.name in _ICON_SUMS or (row.depth or 0) > 1
    return row.depth is not None or row.kind != "region"


def _usual(rows: Sequence[timer_report.Row], timers: timer_report.Report) -> Iterator[Chosen]:
    if timers.format in ("ICON", "haloperf"):
        yield from _of_icon(rows)
        return
    for row in rows:
        if timers.format == "CrayPat":
            if row.name in ("MPI", "MPI_SYNC") or row.name.lower().startswith("mpi_"):
                yield Chosen(row, "waiting" if row.name == "MPI_SYNC" or row.name.endswith("(sync)") else "exchange")
        elif timers.format == "PETSc":
            if _PETSC_APART.fullmatch(row.name) or _PETSC_MIXED.fullmatch(row.name):
                yield Chosen(row, "exchange" if _apart(row, timers) else "mixed")
        elif _BY_NAME.search(row.name) and not _NOT_BY_NAME.search(row.name):
            yield Chosen(row, apart=_apart(row, timers))


def _of_icon(rows: Sequence[timer_report.Row]) -> list[Chosen]:
    """exch_data is around every exchange, so it holds the others, unless GHEX has taken those over."""
    general, dycore = (
        [row for row in rows if row.name == "exch_data"],
        [row for row in rows if row.name.endswith(".exch")],
    )
    exchanges = max(general, dycore, key=lambda found: (sum(row.total_avg_s or 0 for row in found), len(found)))
    return [Chosen(row) for row in (*exchanges, *(row for row in rows if exchanges and row.name in _ICON_SUMS))]
