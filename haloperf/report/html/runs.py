"""A run, or one run per mode."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from haloperf import units
from haloperf.attribution import causes, rank_balance
from haloperf.attribution.runs import breakdown, explanation
from haloperf.attribution.runs import timeline as run_timeline
from haloperf.prediction import forecast, partitions, predictor
from haloperf.report.charts import calls, ranks, studies, timeline
from haloperf.report.charts import partition as maps
from haloperf.report.charts import verdict as bars
from haloperf.report.export import perfetto, rerun_command
from haloperf.report.html import page
from haloperf.report.html import section as subject
from haloperf.report.html.section import Plot
from haloperf.report.text import header, verdict
from haloperf.results import compatibility, reading, timer_report, traffic
from haloperf.workload.grid import partition

_LANES = 4


@dataclasses.dataclass(frozen=True)
class RunSubject:
    """All is of the fullest mode, except the verdict."""

    runs: compatibility.ByMode

    @functools.cached_property
    def analysis(self) -> explanation.Analysis:
        """Return what the plots share."""
        return explanation.Analysis(self.runs)

    @functools.cached_property
    def explained(self) -> explanation.Explanation:
        """Return what `explain` says."""
        return self.analysis.explained()

    @property
    def stored(self) -> reading.StoredRun:
        """Return the run of the fullest mode."""
        return self.runs[self.analysis.mode]

    @functools.cached_property
    def timers(self) -> timer_report.Report:
        """Return its timer table."""
        return timer_report.reports_of(self.stored, [self.analysis.mode])[0]

    def section(self) -> page.Section:
        """Return the verdict and the remedies, and what it takes to repeat the run."""
        explained, description = self.explained, self.analysis.description
        gains, notes = verdict.remedies(explained)
        facts = description.machine | description.libraries | description.environment
        return page.Section(
            title=explained.source,
            verdict=" ".join(verdict.sentences(explained)),
            measured=explained.measured,
            modelled=explained.modelled,
            warnings=explained.warnings,
            tables=[verdict.cause_rows(explained), gains],
            notes=notes,
            in_full=verdict.verdict(explained, detailed=True),
            timers=self.timers,
            settings={
                "To repeat it": rerun_command.lines(description),
                "What ran": header.header(description),
                "Machine, libraries and variables": [f"{name}: {value}" for name, value in facts.items()],
                "Workload": description.workload_toml.splitlines(),
            },
        )

    def plots(self) -> Iterator[Plot | str]:
        """None needs the whole explanation, so they can be drawn while that is worked out."""
        analysis, description = self.analysis, self.analysis.description
        note = subject.basis(description.measured, description.modelled, analysis.warnings)
        found, count = rank_balance.of_run(analysis.survey, analysis.late_rank), len(description.ranks)
        timed = description.settings.kernels == "timed"
        modelled = ["python"] * (not description.recording) + ["compute"] * timed
        yield Plot("verdict", self._verdict, note, len(self.runs) + 2, modelled)
        yield Plot("imbalance", lambda ax: ranks.work_and_wait(ax, found, "per step"), note, modelled=modelled)
        yield Plot("heat_map", self._heat_map, note)
        rows = min(len(description.timers), calls.MOST_ROWS)
        yield Plot(
            "timers", lambda ax: ranks.spread(ax, timer_report.totals_of(self.stored, analysis.mode)), note, rows
        )
        yield Plot(
            "timeline", self._timeline, f"{note}\nTiming: {perfetto.clock_note(description)}.", modelled=modelled
        )
        yield Plot("startup", self._startup, note)
        if programs := {name: time.s for name, time in breakdown.programs(analysis.survey.model).items() if time.s}:
            what, rows = f"{'modelled ' * timed}device time per step", min(len(programs), calls.MOST_ROWS)
            yield Plot("programs", lambda ax: calls.programs(ax, programs, {}, what), note, rows)
        pairs = [pair for pair in traffic.of(description) if pair.bytes]
        has_phases = bool(pairs and analysis.moves_halos and description.links and not description.opaque)
        if has_phases:
            yield Plot("exchanges", lambda ax: calls.exchanges(ax, analysis.standings, description.links), note)
        if pairs:
            yield Plot("traffic", lambda ax: maps.matrix(ax, pairs, count), "Counted from the halos, for mode real.")
        if count > 1 and not description.recording:
            yield self._map(found, note)
        # From a larger run, a prediction would take longer than the whole report.
        if has_phases and 2 * count <= min(partitions.MOST_REAL_RANKS, description.grid.points["cell"]):
            yield Plot("scaling", self._scaling, f"{note}\n{self._assumed}")

    def _verdict(self, ax: Axes) -> None:
        alone = (
            self.analysis if m == self.analysis.mode else explanation.Analysis({m: s}) for m, s in self.runs.items()
        )
        steps: dict[str, bars.Stack | str] = {one.mode: (one.step, one.causes) for one in alone}
        bars.stacked(ax, steps, " ".join(verdict.headline(self.analysis.causes, self.analysis.step.s)))

    def _heat_map(self, ax: Axes) -> None:
        surveyed, title = self.analysis.survey, "No rank stands out"
        if self.analysis.late_rank is not None:
            title = f"Rank {self.analysis.late_rank} is the slowest"
        elif surveyed.alone_s.shape[1] == 1:
            title = f"The one rank's step varies by {units.format_duration(float(np.ptp(surveyed.alone_s)))}"
        elif breakdown.imbalance(surveyed).moves(self.analysis.step.s):
            title = "Ranks take turns being slow"
        ranks.heat_map(ax, surveyed.alone_s, title)

    def _timeline(self, ax: Axes) -> None:
        shown = run_timeline.around(self.analysis.description, self.analysis.late_rank or 0, _LANES)
        timeline.step(ax, run_timeline.typical(self.stored, self.analysis.mode), shown, self.analysis.late_rank)

    def _startup(self, ax: Axes) -> None:
        warmup_s = [s for chunk in self.stored.chunks(self.analysis.mode, warmup=True) for s in chunk.step_s()]
        timeline.startup(ax, np.array(warmup_s), self.analysis.survey.step_s, self.analysis.survey.kept.tolist())

    def _map(self, found: rank_balance.Balance, note: str) -> Plot | str:
        description = self.analysis.description
        cutter, count = partitions.Partitioner(description), len(description.ranks)
        missing = f"There is no map of {self.stored.folder}"
        if cutter.cells > partitions.MOST_REAL_CELLS:
            return f"{missing}: its grid has more than {partitions.MOST_REAL_CELLS:,} cells."
        if not (grid := cutter.grid):
            return f"{missing}: its grid, {description.grid.path or description.grid.name}, is not on this machine."
        owners = partition.cell_owners(grid, count, cutter.method)
        if np.bincount(owners, minlength=count).tolist() != [rank.shares["cell"].owned for rank in description.ranks]:
            return f"{missing}: its partition comes out differently on this machine."

        def draw(ax: Axes) -> None:
            from haloperf.workload.grid import raster  # SciPy is slow to load, and only this plot needs it.

            cells, extent = raster.nearest_cells(grid)
            maps.on_map(ax, np.where(cells < 0, -1, owners[cells]), extent, found)

        return Plot("partition", draw, note)

    @property
    def _assumed(self) -> str:
        pays = f"A doubling pays if it makes the step {forecast.PAYING_SPEEDUP} times as fast."
        guess = "Messages within and between nodes are taken to cost the same, as only one kind was measured."
        guesses = [guess] * (len(self.analysis.description.links) < 2)
        return " ".join([pays, *guesses, "'haloperf predict' lists all assumptions."])

    def _scaling(self, ax: Axes) -> None:
        ahead = predictor.doublings(self.analysis)
        own = studies.PlottedStep(ahead.measured_ranks, ahead.measured_step, ahead.measured_step.s)
        later = (
            studies.PlottedStep(p.ranks, p.step, own.ideal_s * own.ranks / p.ranks, True) for p in ahead.predictions[1:]
        )
        title = "Predicted scaling"
        if limit := ahead.limit:
            then = f", then {causes.NAMES[limit.cause]} holds the step back" if limit.cause else " at least"
            title = f"Predicted: doubling pays up to {limit.ranks:,} ranks{then}"
        studies.scaling(ax, {"": [own, *later]}, title)
