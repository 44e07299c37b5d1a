"""How the ranks differ."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from haloperf import units
from haloperf.attribution import rank_balance
from haloperf.report.charts import style
from haloperf.report.text import columns, logs
from haloperf.results import samples, timer_report

_MOST_BARS = 24
_MOST_PIXELS = 200
_MOST_TIMERS = 14
_SMALLEST_RANGE = 0.05  # Of the median, so that noise does not fill the colour scale.


def finding(found: rank_balance.Balance) -> str:
    """Say who waits for whom."""
    if len(found.ranks) == 1:
        return "On one rank nothing waits"
    most = units.format_duration(float(found.wait_s.max()))
    if found.late_rank is None:
        return f"No rank is clearly late; the longest wait is {most}"
    return f"The others wait for rank {found.late_rank}, up to {most}"


def work_and_wait(ax: Axes, found: rank_balance.Balance, per: str) -> None:
    """Put the two side by side. Many ranks leave no room for that, so there the wait lies on top of the work."""
    work_s = found.compute_s + (0 if found.python_s is None else found.python_s)
    unit, factor = logs.unit_of(float(work_s.max()))
    layers = {"work: compute": ("compute", found.compute_s, 0 * work_s)}
    if found.python_s is None:
        layers = {"work": layers["work: compute"]}
    else:
        layers["work: Python"] = "python", found.python_s, found.compute_s
    few = len(found.ranks) <= _MOST_BARS
    layers["wait for other ranks"] = "imbalance", found.wait_s, work_s * (not few)
    places = np.arange(len(found.ranks))
    for cause, height_s, bottom_s in layers.values():
        colour = style.COLOURS[cause]
        if few:
            shift = 0.2 if cause == "imbalance" else -0.2
            ax.bar(places + shift, height_s * factor, 0.38, bottom_s * factor, color=colour)
        else:
            bounds = bottom_s * factor, (bottom_s + height_s) * factor
            ax.fill_between(found.ranks, *bounds, step="mid", color=colour, linewidth=0)
    if few:
        ax.set_xticks(places, list(map(str, found.ranks)))
        ax.set_xlim(-1, len(places))
    if found.late_rank in found.ranks:
        index = found.ranks.index(found.late_rank)
        x, top = index - 0.2 if few else found.late_rank, work_s[index] * factor
        ax.vlines([x] * (not few), 0, top, color=style.INK, linewidth=0.8)
        arrow = {"arrowstyle": "-|>", "color": style.INK}
        text = f"late: rank {found.late_rank}"
        ax.annotate(text, (x, top), (0, 16), textcoords="offset points", ha="center", fontsize=8, arrowprops=arrow)
    ax.set_ylim(0, 1.18 * ax.dataLim.ymax or 1)
    style.legend(ax, {name: style.COLOURS[cause] for name, (cause, _, _) in layers.items()})
    style.finish(ax, finding(found), "rank", f"time {per} ({unit})")


def heat_map(ax: Axes, work_s: samples.Times, title: str) -> None:
    """Colour each step of each rank. A pixel that holds several shows the slowest, so that none is lost."""
    (steps, ranks), median_s = work_s.shape, float(np.median(work_s))
    unit, factor = logs.unit_of(median_s)
    pixels = work_s.T
    for axis, count in enumerate(pixels.shape):
        pixels = np.maximum.reduceat(pixels, np.arange(0, count, -(-count // _MOST_PIXELS)), axis=axis)
    low, high = pixels.min() * factor, max(pixels.max(), pixels.min() + _SMALLEST_RANGE * median_s) * factor
    extent = -0.5, steps - 0.5, ranks - 0.5, -0.5
    image = ax.imshow(pixels * factor, "cividis", None, aspect="auto", interpolation="nearest", extent=extent)
    image.set_clim(low, high)
    slowest = ", slowest in each pixel" * (pixels.size < work_s.size)
    style.colour_bar(ax, image, f"work without waiting ({unit}){slowest}")
    style.whole_ticks(ax, "xy")
    style.finish(ax, title, "step", "rank")


def spread(ax: Axes, timers: timer_report.Report) -> None:
    """Show the least, mean and most that a rank spent in each of the longest timers."""
    rows = sorted(timed_rows(timers), key=lambda row: -_longest_s(row))[:_MOST_TIMERS]
    steps = timers.steps or 1
    unit, factor = logs.unit_of(_longest_s(rows[0]) / steps)
    for place, row in enumerate(rows):
        totals_s = row.total_min_s, _mean_s(row), row.total_max_s
        known = [s / steps * factor for s in totals_s if s is not None]
        ax.hlines(place, min(known), max(known), color=style.PALE, linewidth=4)
        for seconds, marker in zip(totals_s, "<o>", strict=True):
            if seconds is not None:
                ax.plot(seconds / steps * factor, place, marker, color=style.INK, markersize=4)
    style.rows(ax, [row.name for row in rows])
    ax.set_xlim(left=0)
    summed = all(row.total_avg_s is None and row.total_max_s is None for row in rows)
    if not summed:
        marks = {"min": "<", "avg": "o", "max": ">"}
        style.legend(ax, {n: Line2D([], [], marker=m, linestyle="", color=style.INK) for n, m in marks.items()})
    widest = max(rows, key=_range_s)
    title = f"{columns.shortened(rows[0].name, 50)} takes longest"
    if _range_s(widest):
        amount = units.format_duration(_range_s(widest) / steps)
        title = f"Ranks differ most in {columns.shortened(widest.name, 50)}, by {amount}"
    what = "time summed over processes" if summed else "time per step on a rank" if timers.steps else "time on a rank"
    style.finish(ax, title, f"{what} ({unit})")


def timed_rows(timers: timer_report.Report) -> list[timer_report.Row]:
    """Return the timers that have a total in seconds."""
    return [row for row in timers.timers if _longest_s(row) and timers.format != "GT4Py"]


def _mean_s(row: timer_report.Row) -> float | None:
    return row.total_sum_s if row.total_avg_s is None and row.total_max_s is None else row.total_avg_s


def _longest_s(row: timer_report.Row) -> float:
    return row.total_max_s or _mean_s(row) or 0


def _range_s(row: timer_report.Row) -> float:
    return 0 if row.total_min_s is None or row.total_max_s is None else row.total_max_s - row.total_min_s
