"""Another profiler's report."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

from haloperf import dispatch
from haloperf.attribution import rank_balance
from haloperf.attribution.logs import explanation, programs
from haloperf.errors import InputError
from haloperf.report.charts import calls, ranks, verdict
from haloperf.report.html import page
from haloperf.report.html import section as subject
from haloperf.report.html.section import Plot
from haloperf.report.text import logs
from haloperf.results import timer_report


@dataclasses.dataclass(frozen=True)
class Log:
    """`options.programs` are its GT4Py metrics."""

    path: Path
    timers: timer_report.Report
    options: dispatch.LogOptions

    @functools.cached_property
    def costs(self) -> programs.Programs | None:
        """Return the programs of its metrics, or its own if it is one."""
        return dispatch.program_costs([self.timers], self.options.programs, self.options.workload)

    @functools.cached_property
    def split(self) -> explanation.Split | str:
        """Return its causes, or why it has none. Its timers can still be shown."""
        try:
            if self.costs and self.timers.format == "GT4Py":
                return explanation.of_programs([self.timers], self.costs)
            return explanation.of_timers(self.timers, self.costs, self.options.communication, self.options.step)
        except InputError as error:
            if self.options.communication or self.options.step:
                raise
            return str(error)

    def section(self) -> page.Section:
        """Return its split and its timers."""
        found, timers = self.split, self.timers
        title = f"{timers.place} ({timers.format})"
        if isinstance(found, str):
            return page.Section(title, found, timers.measured, timers.modelled, timers.warnings, timers=timers)
        return page.Section(
            title=title,
            verdict=" ".join(logs.sentences(found)),
            measured=found.measured,
            modelled=found.modelled,
            warnings=found.warnings,
            notes=" ".join(found.notes),
            in_full=logs.explained(found),
            timers=timers,
        )

    def plots(self) -> Iterator[Plot | str]:
        """Yield what its format has the columns for."""
        found, plain = self.split, subject.basis(self.timers.measured, self.timers.modelled)
        if not isinstance(found, str) and any(found.shares.values()):
            note = subject.basis(found.measured, found.modelled)
            yield Plot("verdict", lambda ax: verdict.ranges(ax, found, " ".join(logs.sentences(found))), note, 5)
            if by_rank := rank_balance.of_log(found):
                per = "per step" if found.steps else "in all"
                yield Plot("imbalance", lambda ax: ranks.work_and_wait(ax, by_rank, per), note)
        if rows := ranks.timed_rows(self.timers):
            yield Plot("timers", lambda ax: ranks.spread(ax, self.timers), plain, min(len(rows), calls.MOST_ROWS))
        costs = self.costs.costs if self.costs else {}
        if kernels := {name: c.kernel.s * c.calls_per_step for name, c in costs.items() if c.kernel and c.kernel.s}:
            assumed = subject.basis(self.timers.measured, self.costs.assumed if self.costs else "")
            count = min(len(kernels), calls.MOST_ROWS)
            yield Plot("programs", lambda ax: calls.programs(ax, kernels, {}, "kernel time per step"), assumed, count)
