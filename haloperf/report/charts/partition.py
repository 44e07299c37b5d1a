"""Where the ranks' parts lie, and what they send each other."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colors, patheffects
from matplotlib.axes import Axes
from numpy.typing import NDArray

from haloperf import units
from haloperf.attribution import rank_balance
from haloperf.report.charts import ranks, style
from haloperf.report.text import logs
from haloperf.results import traffic

_MOST_NUMBERS, _MOST_BORDERS, _MOST_PIXELS = 32, 1024, 128
_SMALLEST_RANGE = 0.05  # Of the work, so that noise does not fill the colour scale.


def on_map(
    ax: Axes, owners: NDArray[np.intp], extent: tuple[float, float, float, float], found: rank_balance.Balance
) -> None:
    """`owners` has each pixel's rank, or -1 outside the grid."""
    from scipy import ndimage  # Slow to load, and only this plot needs it.

    most_s = max(float(found.wait_s.max()), _SMALLEST_RANGE * float(found.compute_s.mean()))
    unit, factor = logs.unit_of(most_s)
    shades = colors.LinearSegmentedColormap.from_list("wait", ["#F4F4F4", style.COLOURS["imbalance"], "#57203F"])
    wait = np.where(owners < 0, np.nan, found.wait_s[owners] * factor)
    image = ax.imshow(wait, shades, vmin=0, vmax=most_s * factor, origin="lower", extent=extent, aspect="auto")
    if len(found.ranks) <= _MOST_BORDERS:
        borders = np.where(ndimage.maximum_filter(owners, 2) != ndimage.minimum_filter(owners, 2), 1, np.nan)
        ax.imshow(borders, colors.ListedColormap([style.INK]), origin="lower", extent=extent, aspect="auto")
    few = len(found.ranks) <= _MOST_NUMBERS
    outline = [patheffects.withStroke(linewidth=2.5, foreground="white")]
    for rank in found.ranks if few else [found.late_rank] * (found.late_rank is not None):
        depth = ndimage.distance_transform_cdt(np.pad(owners == rank, 1))[1:-1, 1:-1]
        if depth.any():
            row, column = np.unravel_index(depth.argmax(), depth.shape)
            x, y = np.linspace(*extent[:2], depth.shape[1])[column], np.linspace(*extent[2:], depth.shape[0])[row]
            text = f"{rank}{' (late)' * (rank == found.late_rank)}"
            arrow, offset = (None, 0) if few else ({"arrowstyle": "-|>", "color": style.INK}, -24)
            placed = {"textcoords": "offset points", "ha": "center", "va": "center", "arrowprops": arrow}
            ax.annotate(text, (x, y), (0, offset), fontsize=9, path_effects=outline, **placed)  # type: ignore[arg-type]
    style.colour_bar(ax, image, f"wait per step ({unit})")
    style.finish(ax, ranks.finding(found), "longitude (degrees)", "latitude (degrees)")


def matrix(ax: Axes, pairs: Sequence[traffic.RankPair], count: int) -> None:
    """Colour the bytes of one step between each two ranks, or groups of ranks."""
    group = -(-count // _MOST_PIXELS)
    side = -(-count // group)
    sizes = np.zeros((side, side))
    senders, receivers, sent, _ = np.array(pairs).T
    np.add.at(sizes, (senders // group, receivers // group), sent)
    extent = -0.5, side * group - 0.5, side * group - 0.5, -0.5
    scale = colors.LogNorm(min(sizes[sizes > 0].min(), sizes.max() / 10), sizes.max())
    shades = colors.LinearSegmentedColormap.from_list("bytes", ["#B3E2D5", style.COLOURS["communication"], "#00382A"])
    image = ax.imshow(sizes, shades, scale, interpolation="nearest", extent=extent, aspect="auto")
    for pair in pairs if count <= 8 else ():
        ink = "white" if scale(pair.bytes) > 0.4 else style.INK
        ax.text(pair.receiver, pair.sender, units.format_bytes(pair.bytes), ha="center", va="center", color=ink, size=8)
    style.colour_bar(ax, image, "bytes per step" + f", between groups of {group} ranks" * (group > 1), "B")
    style.whole_ticks(ax, "xy")
    received = np.bincount(receivers, sent)
    title = (
        f"A step moves {units.format_bytes(sent.sum())}; rank {received.argmax()} receives most, "
        f"{units.format_bytes(received.max())}"
    )
    style.finish(ax, title, "receiving rank", "sending rank")
