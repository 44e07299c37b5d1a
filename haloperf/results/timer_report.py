"""A timer report, of a run or from another profiler, with ICON's meaning of each column across ranks."""

from collections.abc import Collection
from typing import Final, Literal, TypeAlias

import msgspec
import numpy as np

from haloperf.results import reading, run, samples, timer_tree
from haloperf.results.provenance import Provenance, Sourced, measured

Format: TypeAlias = Literal["haloperf", "ICON", "GT4Py", "PETSc", "Kokkos", "Vernier", "CrayPat"]

_AS_STATED: Final = (measured("all times, as the file states them"),)


class Row(run.Record, frozen=True, kw_only=True):
    """One timer. `t_*` are single calls and `total_*` sums on one rank. What the source lacks is None."""

    name: str
    parent: str | None = None
    depth: int | None = 0  # None: nested, but the text does not show how.
    kind: str | None = None
    clock: run.Clock | None = None
    ranks: int | None = None  # That ran it.
    calls: float | None = None  # By the source's convention.
    t_min_s: float | None = None
    t_min_rank: int | None = None
    t_avg_s: float | None = None
    t_max_s: float | None = None
    t_max_rank: int | None = None
    total_min_s: float | None = None
    total_min_rank: int | None = None
    total_avg_s: float | None = None
    total_max_s: float | None = None
    total_max_rank: int | None = None
    total_sum_s: float | None = None
    self_avg_s: float | None = None
    totals_s: dict[int, float] = {}  # By rank, where a log lists every rank.
    values: dict[str, float | None] = {}  # The format's further columns.


class Report(Sourced, frozen=True, kw_only=True):
    """The timers of one mode or one table, parents before their children."""

    source: str
    format: Format
    line: int | None = None
    meaning: str  # What the times are, across ranks and towards their children.
    mode: run.Mode | None = None
    transport: str | None = None
    ranks: int | None = None
    steps: int | None = None
    warmup: bool = False
    device: str | None = None
    wall_s: float | None = None  # The whole program, summed over ranks if the rows are.
    busiest_rank: int | None = None  # Where the report names one.
    provenance: Provenance = _AS_STATED
    warnings: tuple[run.Caveat, ...] = ()
    timers: tuple[Row, ...]

    @property
    def place(self) -> str:
        """Name the file, and the line if the report has one."""
        return f"{self.source}, line {self.line}" if self.line else self.source

    def row(self, name: str) -> Row | None:
        """Return the first timer of a name."""
        return next((row for row in self.timers if row.name == name), None)


def reports_of(
    stored: reading.StoredRun, modes: Collection[run.Mode], *, warmup: bool = False, host_clock: bool = False
) -> list[Report]:
    """Return a report for each mode and transport with samples. `host_clock` puts all timers on the host's."""
    timers = [msgspec.structs.replace(t, clock="host") if host_clock else t for t in stored.description.timers]
    variants = (variant for variant in stored.description.settings.variants if variant[0] in modes)
    reports = (_report(stored.using(transport), mode, timers, warmup) for mode, transport in variants)
    return [report for report in reports if report is not None]


def totals_of(stored: reading.StoredRun, mode: run.Mode) -> Report:
    """Return only each timer's totals over ranks, which is many times quicker."""
    times = stored.rank_timer_s(mode)
    by_timer = zip(stored.description.timers, times.sum(axis=1, dtype=float).T, strict=True)
    rows = tuple(
        Row(name=timer.name, total_min_s=float(ran.min()), total_avg_s=float(ran.mean()), total_max_s=float(ran.max()))
        for timer, total in by_timer
        if len(ran := total[total > 0])
    )
    return Report(source=str(stored.folder), format="haloperf", meaning="", steps=times.shape[1], timers=rows)


def outline(report: Report) -> Report:
    """Leave out the single programs and the phases of exchanges."""
    parents = {row.parent for row in report.timers}
    rows = (row for row in report.timers if row.name in parents or row.name == f"{row.parent}.sync")
    return msgspec.structs.replace(report, timers=tuple(rows))


def _report(stored: reading.StoredRun, mode: run.Mode, timers: list[run.Timer], warmup: bool) -> Report | None:
    ranks, steps = len(stored.description.ranks), 0
    shortest = np.full((len(timers), ranks), np.inf)
    longest, total, counts = (np.zeros_like(shortest) for _ in range(3))
    for chunk in stored.event_s(mode, warmup=warmup):
        steps += chunk["host"].shape[1]
        for index, timer in enumerate(timers):
            calls = samples.calls_s(chunk[timer.clock], timer).reshape(ranks, -1)
            made = np.ones(calls.shape, bool)
            if stored.description.recording:  # A call that only other ranks or steps made takes no time at all.
                made = samples.calls_s(chunk["host"], timer).reshape(ranks, -1) > 0
            counts[index] += made.sum(axis=1)
            shortest[index] = np.minimum(shortest[index], calls.min(axis=1, where=made, initial=np.inf))
            longest[index] = np.maximum(longest[index], calls.max(axis=1))
            total[index] += calls.sum(axis=1)
    if not steps:
        return None
    # The first timer is the whole step. As in ICON, one call of `total` holds all steps.
    rows = [_row(timer_tree.TOTAL_TIMER, None, "host", ranks, total[0], total[0], total[0])]
    for index, timer in enumerate(timers):
        parent = timer_tree.TOTAL_TIMER if index == 0 else timer.parent
        if count := int(counts[index].sum()):
            rows.append(_row(timer.name, parent, timer.clock, count, shortest[index], longest[index], total[index]))
    depths: dict[str | None, int] = {None: -1}
    for index, row in enumerate(rows):
        depths[row.name] = depths[row.parent] + 1
        rows[index] = msgspec.structs.replace(row, depth=depths[row.name])
    return Report(
        source=str(stored.folder),
        format="haloperf",
        meaning="Calls are summed over ranks, and times include children.",
        mode=mode,
        transport=stored.transport if mode == "real" else None,
        ranks=ranks,
        steps=steps,
        warmup=warmup,
        device=stored.description.settings.device,
        provenance=stored.description.provenance,
        warnings=stored.description.warnings,
        timers=tuple(rows),
    )


def _row(
    name: str,
    parent: str | None,
    clock: run.Clock,
    calls: int,
    shortest: samples.Times,
    longest: samples.Times,
    total: samples.Times,
) -> Row:
    """As in ICON, ranks that never ran a timer are not in its figures."""
    ran = np.flatnonzero(np.isfinite(shortest))
    shortest, longest, total = shortest[ran], longest[ran], total[ran]
    return Row(
        name=name,
        parent=parent,
        clock=clock,
        ranks=len(total),
        calls=calls,
        t_min_s=float(shortest.min()),
        t_min_rank=int(ran[shortest.argmin()]),
        t_avg_s=float(total.sum() / calls),
        t_max_s=float(longest.max()),
        t_max_rank=int(ran[longest.argmax()]),
        total_min_s=float(total.min()),
        total_min_rank=int(ran[total.argmin()]),
        total_avg_s=float(total.mean()),
        total_max_s=float(total.max()),
        total_max_rank=int(ran[total.argmax()]),
        total_sum_s=float(total.sum()),
    )
