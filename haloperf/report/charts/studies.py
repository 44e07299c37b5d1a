"""Scaling, and a sweep's effects."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from haloperf.attribution.sweeps import explanation
from haloperf.report.charts import style
from haloperf.report.text import columns, logs, numbers, sweep
from haloperf.results.statistics import Estimate

MOST_ROWS = 16
_INKS = (style.INK, "#56B4E9", style.ALERT, style.MUTED)


class PlottedStep(NamedTuple):
    """A step at one rank count."""

    ranks: int
    step: Estimate
    ideal_s: float
    predicted: bool = False


def scaling(ax: Axes, series: Mapping[str, Sequence[PlottedStep]], title: str, *, known: bool = True) -> None:
    """Draw time over ranks. Predicted points are hollow. Unless the problem's size is `known`, both ideals show."""
    everything = [point for points in series.values() for point in points]
    unit, factor = logs.unit_of(everything[0].step.s)
    entries: dict[str, Artist] = {}
    for (name, points), marker, ink in zip(series.items(), style.MARKERS, itertools.cycle(_INKS), strict=False):
        counts = [point.ranks for point in points]
        ax.plot(counts, [point.step.s * factor for point in points], color=ink, linewidth=0.8)
        for point in points:
            x, y = point.ranks, point.step.s * factor
            ax.errorbar(x, y, yerr=style.reach(point.step, factor), color=ink, capsize=3, linewidth=1)
            (drawn,) = ax.plot(x, y, marker, color=ink, markerfacecolor="white" if point.predicted else ink)
            entries[f"{'predicted' if point.predicted else 'measured'}{f': {name}' * bool(name)}"] = drawn
        (ideal,) = ax.plot(counts, [point.ideal_s * factor for point in points], "--", color=style.PALE)
    entries["ideal" if known else "ideal, if strong"] = ideal
    if not known:
        entries["ideal, if weak"] = ax.axhline(everything[0].step.s * factor, linestyle=":", color=style.MUTED)
    style.logarithmic(ax, "y")
    ax.set_xscale("log")
    counts = sorted({point.ranks for point in everything})
    ax.set_xticks(counts, [f"{count:,}" for count in counts])
    ax.set_xticks([], minor=True)
    ax.grid(color="#EEEEEE")
    style.legend(ax, entries)
    style.finish(ax, title, "ranks", f"time{' per step' * known} ({unit})")


def effects(ax: Axes, found: explanation.Conclusion) -> None:
    """Draw the largest effects in the colour of the cause that they act through, then the cases that failed."""
    shown = sorted(found.effects, key=lambda effect: -abs(effect.share or 0))[:MOST_ROWS]
    failed = [case for case in found.cases if case.statuses.keys() - {"ok"}]
    causes: dict[str, str] = {}
    for row, effect in enumerate(shown):
        end = 0.0
        if effect.change and not effect.obstacle:
            colour = causes[effect.cause or "no clear cause"] = style.COLOURS.get(effect.cause or "", style.PALE)
            ax.barh(row, effect.change.s * 1e3, 0.6, color=colour)
            arms = style.reach(effect.change, 1e3)
            ax.errorbar(effect.change.s * 1e3, row, xerr=arms, color=style.INK, capsize=3, linewidth=1)
            end = max(0, effect.change.s * 1e3 + arms[1][0])
        style.beside(ax, effect.verdict, end, row, style.ALERT if effect.verdict == "fails" else style.INK)
    for row, case in enumerate(failed[:MOST_ROWS], len(shown)):
        ax.plot(0, row, "X", color=style.ALERT)
        style.beside(ax, sweep.statuses(case), 0, row, style.ALERT)
    names = [f"{effect.factor}: {effect.level} against {effect.against}" for effect in shown]
    style.rows(ax, [*names, *(sweep.spelled(case.values) for case in failed[:MOST_ROWS])])
    ax.axvline(0, color=style.INK, linewidth=0.8)
    low, high = ax.get_xlim()
    ax.set_xlim(low, high + 0.45 * (high - low))
    if causes:
        style.legend(ax, causes)
    style.finish(ax, effects_finding(found), "change in the step (ms), with 95 % intervals across launches")


def effects_finding(found: explanation.Conclusion) -> str:
    """Name the largest clear effect, and count the failed cases."""
    clear = [effect for effect in found.effects if effect.verdict in ("slower", "faster", "depends")]
    tested = any(effect.verdict == "no measurable effect" for effect in found.effects)
    text = "No setting that could be tested has a measurable effect" if tested else "No effect could be tested"
    if clear:
        top = max(clear, key=lambda effect: abs(effect.share or 0))
        change = f"makes the step {numbers.percent(abs(top.share or 0), decimals=0)} {top.verdict}"
        change = "has an effect that depends on the others" if top.verdict == "depends" else change
        text = f"{columns.shortened(f'{top.factor}={top.level}', 50)} {change}"
    failed = sum(bool(case.statuses.keys() - {"ok"}) for case in found.cases)
    return text + f"; {failed} of {len(found.cases)} cases failed" * bool(failed)
