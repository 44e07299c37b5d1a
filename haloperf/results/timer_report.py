"""A timer report, of a run or from another profiler, with ICON's meaning of each column across ranks."""

from collections.abc import Collection, Sequence
from typing import Final, Literal, TypeAlias

import msgspec
import numpy as np

from haloperf.results import run, statistics, timer_tree
from haloperf.results.measurement import Measurement
from haloperf.results.provenance import Provenance, Sourced, measured
from haloperf.results.tally import Tally

Format: TypeAlias = Literal[
    "haloperf", "ICON", "GT4Py", "PETSc", "Kokkos", "Vernier", "CrayPat", "icon4py", "GPTL", "LFRic", "Dr Hook", "CSV"
]

_AS_STATED: Final = (measured("all times, as the file states them"),)


class Row(run.Record, frozen=True, kw_only=True):
    """One timer of a report.

    The `t_*` fields are about single calls, and the `total_*` fields about the sum of a rank's calls. Whatever the
    source lacks is None.
    """

    name: str
    parent: str | None = None
    depth: int | None = 0  # None if the text does not show how deep it is nested.
    kind: str | None = None
    clock: run.Clock | None = None
    ranks: int | None = None  # How many ranks ran it.
    calls: float | None = None  # As the source counts them, which `Report.meaning` tells.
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
    threads: int | None = None  # Of each rank.
    sums_calls: bool = True  # If not, `calls` is one rank's.
    traits: tuple[str, ...] = ()  # Facts about the run that change what its timers mean, such as "log-sync".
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
        """Return the name of the file, with the line if the report has one."""
        return f"{self.source}, line {self.line}" if self.line else self.source

    def row(self, name: str) -> Row | None:
        """Return the first timer of a name."""
        return next((row for row in self.timers if row.name == name), None)


def reports_of(
    stored: Measurement, modes: Collection[run.Mode], *, warmup: bool = False, host_clock: bool = False
) -> list[Report]:
    """Return a report for each mode and transport with samples. `host_clock` reads all timers on the host's clock."""
    reports = [
        _report(stored, mode, transport, warmup=warmup, host_clock=host_clock)
        for mode, transport in stored.description.settings.variants
        if mode in modes
    ]
    return [report for report in reports if report]


def totals_of(stored: Measurement, mode: run.Mode) -> Report:
    """Return a report with only each timer's totals over ranks, which is many times quicker to make."""
    times_s = statistics.evened(stored.rank_timer_s(mode).swapaxes(0, 1), stored.source(mode).weights).swapaxes(0, 1)
    rows = []
    for timer, by_rank_s in zip(stored.timers, times_s.sum(axis=1, dtype=float).T, strict=True):
        totals_s = by_rank_s[by_rank_s > 0]  # Other ranks never ran it.
        if len(totals_s):
            least_s, mean_s, most_s = float(totals_s.min()), float(totals_s.mean()), float(totals_s.max())
            rows.append(Row(name=timer.name, total_min_s=least_s, total_avg_s=mean_s, total_max_s=most_s))
    return Report(source=str(stored.folder), format="haloperf", meaning="", steps=times_s.shape[1], timers=tuple(rows))


def outline(report: Report) -> Report:
    """Return a report without its single programs and the phases of its exchanges."""
    parents = {row.parent for row in report.timers}
    rows = (row for row in report.timers if row.name in parents or row.name == f"{row.parent}.sync")
    return msgspec.structs.replace(report, timers=tuple(rows))


def _report(stored: Measurement, mode: run.Mode, transport: str, *, warmup: bool, host_clock: bool) -> Report | None:
    """Return the report of one mode, or None if it has no steps."""
    steps, tallies = stored.using(transport).tallies(mode, warmup=warmup, host_clock=host_clock)
    if not steps:
        return None
    timers = [msgspec.structs.replace(timer, clock="host") if host_clock else timer for timer in stored.timers]
    return Report(
        source=str(stored.folder),
        format="haloperf",
        meaning="Calls are summed over ranks, and times include children.",
        mode=mode,
        transport=transport if mode == "real" else None,
        ranks=len(stored.description.ranks),
        steps=steps,
        warmup=warmup,
        device=stored.description.settings.device,
        provenance=stored.description.provenance,
        warnings=stored.description.warnings,
        timers=_rows(timers, tallies),
    )


def _rows(timers: Sequence[run.TimerHeading], tallies: Sequence[Tally]) -> tuple[Row, ...]:
    """Return the row `total`, and below it a row for each timer that was called."""
    # The first timer is the whole step. As in ICON, one call of `total` holds all steps.
    all_steps_s = tallies[0].total_s
    whole = Tally(np.ones(len(all_steps_s)), all_steps_s, all_steps_s, all_steps_s)
    rows = [_row(timer_tree.TOTAL_TIMER, None, 0, "host", whole)]
    depths: dict[str | None, int] = {None: -1, timer_tree.TOTAL_TIMER: 0}
    for index, (timer, tally) in enumerate(zip(timers, tallies, strict=True)):
        if tally.calls.any():
            parent = timer_tree.TOTAL_TIMER if index == 0 else timer.parent
            depths[timer.name] = depths[parent] + 1
            rows.append(_row(timer.name, parent, depths[timer.name], timer.clock, tally))
    return tuple(rows)


def _row(name: str, parent: str | None, depth: int, clock: run.Clock, tally: Tally) -> Row:
    """Reduce a tally over ranks. As in ICON, ranks that never ran a timer are not in its figures."""
    ranks = np.flatnonzero(tally.calls)
    calls = int(tally.calls.sum())
    shortest_s = tally.shortest_s[ranks]
    longest_s = tally.longest_s[ranks]
    total_s = tally.total_s[ranks]
    return Row(
        name=name,
        parent=parent,
        depth=depth,
        clock=clock,
        ranks=len(ranks),
        calls=calls,
        t_min_s=float(shortest_s.min()),
        t_min_rank=int(ranks[shortest_s.argmin()]),
        t_avg_s=float(total_s.sum() / calls),
        t_max_s=float(longest_s.max()),
        t_max_rank=int(ranks[longest_s.argmax()]),
        total_min_s=float(total_s.min()),
        total_min_rank=int(ranks[total_s.argmin()]),
        total_avg_s=float(total_s.mean()),
        total_max_s=float(total_s.max()),
        total_max_rank=int(ranks[total_s.argmax()]),
        total_sum_s=float(total_s.sum()),
    )
