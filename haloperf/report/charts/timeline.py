"""The course of one step, and of a whole run."""

import collections
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from haloperf import units
from haloperf.attribution.runs import timeline
from haloperf.report.charts import style
from haloperf.report.text import logs
from haloperf.results import samples

_MEANINGS = {
    "compute": "kernel",
    "python": "Python",
    "blocked": "host waits for the device",
    "imbalance": "host waits for a neighbour",
    "communication": "pack, transfer, unpack",
}


def step(ax: Axes, block: timeline.ShownSteps, ranks: Sequence[int], late_rank: int | None) -> None:
    """Draw a host and a device lane for each rank. A gap in a device lane is idle time."""
    bounds = [block.bounds_s(rank, block.step) for rank in ranks]
    origin_s = min(own[0] for own in bounds)
    unit, factor = logs.unit_of(whole_s := max(own[-1] for own in bounds) - origin_s)
    names, busy_s = list[str](), 0.0
    for rank in ranks:
        bars = collections.defaultdict(list)
        for span in block.spans(rank, block.step):
            bars[span.lane, span.activity].append(((span.start_s - origin_s) * factor, span.duration_s * factor))
            busy_s += span.duration_s * (span.lane == "device") / len(ranks)
        for (lane, activity), extents in bars.items():
            top = len(names) + (-0.3 if lane == "host" else 0.55)
            ax.broken_barh(extents, (top, 0.75), color=style.COLOURS[activity], linewidth=0)
        names += [f"rank {rank}{' (late)' * (rank == late_rank)} host", "device"]
    style.rows(ax, names)
    ax.grid(visible=False)
    ax.set_xlim(0, whole_s * factor)
    style.legend(ax, {meaning: style.COLOURS[activity] for activity, meaning in _MEANINGS.items()})
    idle = max(0, 1 - busy_s / float(np.mean([own[-1] - own[0] for own in bounds])))
    count = len(block.description.ranks)
    some = f" on these {len(ranks)} of {count:,} ranks" * (len(ranks) < count)
    title = f"In a typical step of mode {block.mode}, the device is idle {idle * 100:.0f} % of the time{some}"
    style.finish(ax, title, f"time since the step began ({unit})")


def startup(ax: Axes, warmup_s: samples.Times, step_s: samples.Times, kept: Sequence[bool]) -> None:
    """Draw every step in order, with the warm-up and the outliers set apart."""
    steady_s, typical = float(step_s[kept].mean()), np.array(kept)
    unit, factor = logs.unit_of(steady_s)
    numbers = np.arange(len(step_s)) + len(warmup_s)
    series = {
        "start-up, left out": (np.arange(len(warmup_s)), warmup_s, "^", style.ALERT),
        "steady state": (numbers[typical], step_s[typical], ".", style.INK),
        "outlier, left out": (numbers[~typical], step_s[~typical], "x", style.MUTED),
    }
    drawn = {n: ax.plot(x, y * factor, mark, color=ink)[0] for n, (x, y, mark, ink) in series.items() if len(x)}
    ax.axhline(steady_s * factor, color=style.PALE, zorder=1)
    title = f"The steady step takes {units.format_duration(steady_s)}"
    if len(warmup_s):
        ax.axvspan(-0.5, len(warmup_s) - 0.5, color="#F2F2F2", zorder=0)
        title += f", and the first took {warmup_s[0] / steady_s:.3g} times as long"
    if ax.dataLim.ymax > 5 * steady_s * factor:
        style.logarithmic(ax, "y")
    else:
        ax.set_ylim(0, 1.15 * ax.dataLim.ymax)
    style.whole_ticks(ax, "x")
    style.legend(ax, drawn)
    style.finish(ax, title, "stored step of this mode", f"step time ({unit})")
