"""Several runs or logs against each other."""

import dataclasses
from collections.abc import Iterator, Sequence

from haloperf.attribution import speedup
from haloperf.attribution.logs import comparison as log_comparison
from haloperf.attribution.logs import series
from haloperf.attribution.runs import breakdown, comparison
from haloperf.report.charts import calls, studies, verdict
from haloperf.report.html import page, runs
from haloperf.report.html import section as subject
from haloperf.report.html.section import Plot
from haloperf.report.text import comparison as run_text
from haloperf.report.text import logs as log_text
from haloperf.report.text import numbers
from haloperf.results import run


@dataclasses.dataclass(frozen=True)
class TwoRuns:
    """A candidate against the baseline."""

    baseline: runs.RunSubject
    candidate: runs.RunSubject
    compared: comparison.Comparison

    def section(self) -> page.Section:
        """Return the verdict. Each run's warnings stand with that run."""
        sides = self.compared.baseline, self.compared.candidate
        return page.Section(
            title=f"{sides[1].source} against {sides[0].source}",
            verdict=" ".join(run_text.sentences(self.compared)),
            measured=run.joined_clauses(side.measured for side in sides),
            modelled=run.joined_clauses(side.modelled for side in sides),
            warnings=(),
            in_full=run_text.lines(self.compared),
        )

    def plots(self) -> Iterator[Plot | str]:
        """Yield the waterfall and the programs."""
        found, text = self.compared, self.section()
        note = f"{text.title}.\n{subject.basis(text.measured, text.modelled, found.warnings)}"
        ends_s, title = (found.baseline.step.s, found.candidate.step.s), run_text.sentences(found)[0]
        yield Plot("waterfall", lambda ax: verdict.waterfall(ax, ends_s, found.causes, title, "95 % intervals"), note)
        sides = (breakdown.programs(side.analysis.survey.model).items() for side in (self.baseline, self.candidate))
        old, new = ({name: time.s for name, time in side} for side in sides)
        if any(old.values()) and any(new.values()):
            rows = min(len(old | new), calls.MOST_ROWS)
            yield Plot("programs", lambda ax: calls.programs(ax, new, old, "device time per step"), note, rows)


@dataclasses.dataclass(frozen=True)
class TwoReports:
    """A candidate against the baseline, of which at least one is a log."""

    compared: log_comparison.Gap

    def section(self) -> page.Section:
        """Return the verdict."""
        found = self.compared
        return page.Section(
            title=f"{found.candidate.source} against {found.baseline.source}",
            verdict=" ".join(log_text.gap_sentences(found)),
            measured=found.measured,
            modelled=found.modelled,
            warnings=found.warnings,
            in_full=log_text.compared(found),
        )

    def plots(self) -> Iterator[Plot | str]:
        """Yield the waterfall, and the timers that both have: the single programs, if there are any."""
        found = self.compared
        note = f"{self.section().title}.\n{subject.basis(found.measured, found.modelled)}"
        if (old_s := found.baseline.step_s) and (new_s := found.candidate.step_s):
            title, whiskers = log_text.gap_sentences(found)[0], "the ranges that the reports allow"
            yield Plot(
                "waterfall", lambda ax: verdict.waterfall(ax, (old_s, new_s), found.causes, title, whiskers), note
            )
        both = [pair for pair in found.timers if pair.baseline_s and pair.candidate_s]
        by_program = [pair for pair in both if pair.note == "per step"]
        statistic = "kernel time per step" if by_program else found.statistic
        if pairs := by_program or [pair for pair in both if not pair.note and pair.name != "total"]:
            old, new = ({pair.name: getattr(pair, side) for pair in pairs} for side in ("baseline_s", "candidate_s"))
            rows = min(len(old), calls.MOST_ROWS)
            yield Plot("programs", lambda ax: calls.programs(ax, new, old, statistic), note, rows)


@dataclasses.dataclass(frozen=True)
class ScalingSubject:
    """Runs or logs at different rank counts, fewest first."""

    points: Sequence[studies.PlottedStep]
    kind: str | None  # Logs do not say whether the problem grew.
    measured: str
    modelled: str
    warnings: Sequence[run.Caveat] = ()

    def section(self) -> page.Section:
        """Return the efficiency at the most ranks."""
        first, last = self.points[0], self.points[-1]
        efficiency = numbers.percent(last.ideal_s / last.step.s, decimals=0)
        span = f"from {first.ranks:,} to {last.ranks:,} ranks"
        said = f"{self.kind} {span} has an efficiency of {efficiency}."
        if not self.kind:
            weak = numbers.percent(first.step.s / last.step.s, decimals=0)
            said = f"The efficiency {span} is {efficiency} if the problem stayed the same, and {weak} if it grew."
        return page.Section("Scaling", said, self.measured, self.modelled, ())

    def plots(self) -> Iterator[Plot | str]:
        """Yield the one plot."""
        note = subject.basis(self.measured, self.modelled, self.warnings)
        yield Plot(
            "scaling",
            lambda ax: studies.scaling(ax, {"": self.points}, self.section().verdict, known=bool(self.kind)),
            note,
        )


def scaling_of_runs(given: Sequence[runs.RunSubject]) -> ScalingSubject | None:
    """Return None unless the runs share their mode and all differ in the ranks."""
    ordered = sorted((one.analysis for one in given), key=lambda one: len(one.description.ranks))
    counts = [len(one.description.ranks) for one in ordered]
    if len(set(counts)) < len(counts) or len({one.mode for one in ordered}) > 1:
        return None
    sizes = [comparison.timed_size(analysis) for analysis in ordered]
    kind = speedup.scaling_kind(sizes)
    return ScalingSubject(
        [
            studies.PlottedStep(size.ranks, analysis.step, speedup.scaling_point(sizes[0], size).ideal_s)
            for analysis, size in zip(ordered, sizes, strict=True)
        ],
        "Scaling per point" if kind == "mixed" else f"{kind.capitalize()} scaling",
        run.joined_clauses(one.description.measured for one in ordered),
        run.joined_clauses(one.description.modelled for one in ordered),
        [caveat for one in ordered for caveat in one.description.warnings],
    )


def scaling_of_logs(study: series.LogSeries) -> ScalingSubject | None:
    """Return None if a log has no time in seconds."""
    first = study.scaling[0]
    ideal_s = (first.split.step_s or 0) * first.ranks
    points = [studies.PlottedStep(p.ranks, p.split.step, ideal_s / p.ranks) for p in study.scaling if p.split.step]
    return ScalingSubject(points, None, study.measured, "the two ideals") if len(points) == len(study.scaling) else None
