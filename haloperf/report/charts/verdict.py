"""Where the time goes, and where a difference comes from."""

from collections.abc import Mapping

from matplotlib.axes import Axes

from haloperf import units
from haloperf.attribution import causes
from haloperf.attribution.logs import explanation
from haloperf.report.charts import style
from haloperf.report.text import logs, numbers
from haloperf.results.statistics import Estimate

_ROOM_FOR_TEXT = 0.07  # Of the longest bar.

Stack = tuple[Estimate, Mapping[causes.Cause, Estimate | None]]


def stacked(ax: Axes, bars: Mapping[str, Stack | str], title: str) -> None:
    """Stack each step by cause. Text stands in for a bar that could not be measured."""
    longest_s = max((bar[0].s for bar in bars.values() if not isinstance(bar, str)), default=1e-3)
    unit, factor = logs.unit_of(longest_s)
    for row, bar in enumerate(bars.values()):
        if isinstance(bar, str):
            style.beside(ax, bar, 0, row, style.ALERT)
            continue
        step, parts = bar
        ends = {True: 0.0, False: 0.0}  # What is negative grows to the left.
        for cause, part in ((cause, part) for cause, part in parts.items() if part):
            left, width = ends[part.s >= 0], part.s * factor
            ends[part.s >= 0] += width
            ax.barh(row, width, 0.66, left, color=style.COLOURS[cause])
            ax.errorbar(left + width, row + 0.22, xerr=style.reach(part, factor), color=style.INK, linewidth=0.8)
            if part.s > _ROOM_FOR_TEXT * longest_s:
                ink = "white" if cause in ("compute", "communication") else style.INK
                ax.text(left + width / 2, row, f"{width:.3g}", ha="center", va="center", fontsize=8, color=ink)
        ax.errorbar(step.s * factor, row, xerr=style.reach(step, factor), color=style.INK, capsize=3, linewidth=1)
        end = max(ends[True], (step.high_s or step.s) * factor)
        style.beside(ax, units.format_duration(step.s), end, row)
    style.rows(ax, list(bars))
    ax.set_xlim(right=ax.get_xlim()[1] * 1.1 if ax.patches else 1, left=None if ax.patches else 0)
    style.legend(ax, {cause: style.COLOURS[cause] for cause in causes.CAUSES})
    style.finish(ax, title, f"time per step ({unit}), with 95 % intervals")


def ranges(ax: Axes, found: explanation.Split, title: str) -> None:
    """Show a log's causes one by one, since their ranges overlap."""
    for row, (cause, share) in enumerate(found.shares.items()):
        if not share:
            style.beside(ax, "unknown", 0, row, style.MUTED)
            continue
        ax.barh(row, share.share * 100, 0.66, color=style.COLOURS[cause])
        arms = style.reach(Estimate(share.share, share.low, share.high), 100)
        ax.errorbar(share.share * 100, row, xerr=arms, color=style.INK, capsize=3, linewidth=1)
        time = f", {units.format_duration(part.s)}" if (part := found.causes[cause]) else ""
        style.beside(ax, numbers.percent(share.share) + time, max(share.share, share.high) * 100, row)
    style.rows(ax, [c + ", with any Python" * (c == "compute" and not found.shares["python"]) for c in found.shares])
    ax.set(xlim=(0, 120), xticks=range(0, 101, 20))
    style.finish(ax, title, f"share of {style.label(found.scope)} (%), with the range that the report allows")


def waterfall(ax: Axes, ends_s: tuple[float, float], parts: causes.Causes, title: str, whiskers: str) -> None:
    """Go from the baseline to the candidate, one cause at a time."""
    unit, factor = logs.unit_of(max(ends_s))
    for place, seconds in zip((0, len(parts) + 1), ends_s, strict=True):
        ax.bar_label(ax.bar(place, seconds * factor, 0.66, color=style.MUTED), [units.format_duration(seconds)])
    level = ends_s[0] * factor
    for place, (cause, part) in enumerate(parts.items(), 1):
        ax.hlines(level, place - 0.67, place + (0.33 if not part else -0.33), color=style.INK, linewidth=0.6)
        top, text = level, "unknown"
        if part:
            ax.bar(place, part.s * factor, 0.66, level, color=style.COLOURS[cause])
            arms, level = style.reach(part, factor), level + part.s * factor
            ax.errorbar(place, level, yerr=arms, color=style.INK, capsize=3, linewidth=1)
            top, text = max(top, level + arms[1][0]), f"{part.s * factor:+z.2f}"
        ax.annotate(text, (place, top), (0, 3), textcoords="offset points", ha="center", fontsize=9)
    ax.hlines(level, len(parts) + 0.33, len(parts) + 0.67, color=style.INK, linewidth=0.6)
    ax.set_xticks(range(len(parts) + 2), ["baseline", *parts, "candidate"])
    ax.set_ylim(top=1.1 * ax.dataLim.ymax)
    style.finish(ax, title, f"difference by cause, with {whiskers}", f"time ({unit})")
