"""A sweep."""

import dataclasses
import functools
from collections.abc import Iterator

from matplotlib.axes import Axes

from haloperf import units
from haloperf.attribution.sweeps import explanation
from haloperf.experiments.sweep import runner
from haloperf.report.charts import studies, style, verdict
from haloperf.report.html import page
from haloperf.report.html import section as subject
from haloperf.report.html.section import Plot
from haloperf.report.text import numbers
from haloperf.report.text import sweep as text
from haloperf.results import sweep
from haloperf.results.statistics import Estimate


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Finished or not."""

    stored: sweep.StoredSweep

    @functools.cached_property
    def concluded(self) -> explanation.Conclusion:
        """Return what `explain` says."""
        return explanation.conclude(self.stored)

    def section(self) -> page.Section:
        """Return the settings to take, and each case's launch."""
        found, plan = self.concluded, self.stored.plan
        launches = (runner.command_of(plan, self.stored.launch(case, 1)).spelled() for case in plan.cases)
        return page.Section(
            title=f"{found.source} (sweep)",
            verdict=f"{studies.effects_finding(found)}.",
            measured=found.measured,
            modelled=found.modelled,
            warnings=found.warnings,
            to_paste=list(text.recommended(found)),
            in_full=text.lines(found),
            settings={"Each case's first launch": list(map(units.printable, launches))},
        )

    def plots(self) -> Iterator[Plot | str]:
        """Yield the cases, the effects and any scaling."""
        found = self.concluded
        note = subject.basis(found.measured, found.modelled, found.warnings)
        failed = sum(bool(case.statuses.keys() - {"ok"}) for case in found.cases)
        yield Plot("verdict", self._cases, note, min(len(found.cases), studies.MOST_ROWS) + 2)
        if found.effects or failed:
            rows = min(len(found.effects), studies.MOST_ROWS) + min(failed, studies.MOST_ROWS)
            yield Plot("effects", lambda ax: studies.effects(ax, found), note, rows + 1)
        if found.scaling:
            yield Plot("scaling", self._scaling, note)

    def _cases(self, ax: Axes) -> None:
        cases, half = self.concluded.cases, studies.MOST_ROWS // 2
        bars: dict[str, verdict.Stack | str] = {}
        for place, case in enumerate(cases, 1):
            if place <= half or place > len(cases) - half:
                parts = {cause: Estimate(s, None, None) for cause, s in case.causes_s.items() if s is not None}
                flag = f" ({text.statuses(case)})" * bool(case.step and case.statuses.keys() - {"ok"})
                name = f"{place}. {text.spelled(case.values) or 'the one case'}{flag}"
                bars[name] = (case.step, parts) if case.step else text.statuses(case) if case.statuses else "never ran"
        times_s = [case.step.s for case in cases if case.step]
        title = "No case ran to its end"
        if times_s:
            title = f"The slowest case takes {max(times_s) / min(times_s):.2f} times as long as the fastest"
        verdict.stacked(ax, bars, title + f"; {len(bars)} of {len(cases)} are shown" * (len(bars) < len(cases)))

    def _scaling(self, ax: Axes) -> None:
        shown = self.concluded.scaling[: len(style.MARKERS)]
        series = {
            text.spelled(s.where): [studies.PlottedStep(p.ranks, p.step, p.ideal_s) for p in s.points] for s in shown
        }
        best = max(shown, key=lambda one: one.points[-1].efficiency)
        last, kind = best.points[-1], "Per-point" if best.kind == "mixed" else best.kind.capitalize()
        title = f"{kind} scaling efficiency is {'at best ' * (len(shown) > 1)}"
        studies.scaling(ax, series, f"{title}{numbers.percent(last.efficiency, decimals=0)} on {last.ranks:,} ranks")
