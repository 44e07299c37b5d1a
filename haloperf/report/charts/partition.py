"""The plots of where the ranks' parts lie, and of what the ranks send each other."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from matplotlib import colors, patheffects
from matplotlib.axes import Axes
from numpy.typing import NDArray

from haloperf import units
from haloperf.attribution import rank_balance
from haloperf.report.charts import ranks, style
from haloperf.report.text import logs
from haloperf.results import traffic

_MOST_NUMBERED_RANKS = 32
_MOST_BORDERED_RANKS = 1024
_MOST_RANKS_WITH_SIZES = 8
_MOST_PIXELS = 128  # Along a side of the traffic matrix.
_SMALLEST_RANGE = 0.05  # Of the work, so that noise does not fill the colour scale.

_Extent: TypeAlias = tuple[float, float, float, float]  # West, east, south and north, in degrees.


def on_map(ax: Axes, owners: NDArray[np.intp], extent: _Extent, balance: rank_balance.Balance) -> None:
    """Colour each rank's part of the grid by its wait. `owners` has each pixel's rank, or -1 outside the grid."""
    longest_s = max(float(balance.wait_s.max()), _SMALLEST_RANGE * float(balance.compute_s.mean()))
    unit, factor = logs.unit_of(longest_s)
    shades = colors.LinearSegmentedColormap.from_list("wait", ["#F4F4F4", style.COLOURS["imbalance"], "#57203F"])
    wait = np.where(owners < 0, np.nan, balance.wait_s[owners] * factor)
    image = ax.imshow(wait, shades, vmin=0, vmax=longest_s * factor, origin="lower", extent=extent, aspect="auto")
    if len(balance.ranks) <= _MOST_BORDERED_RANKS:
        _draw_borders(ax, owners, extent)
    if len(balance.ranks) <= _MOST_NUMBERED_RANKS:
        for rank in balance.ranks:
            text = f"{rank} (late)" if rank == balance.late_rank else str(rank)
            _label_part(ax, owners == rank, extent, text, with_arrow=False)
    elif balance.late_rank is not None:
        _label_part(ax, owners == balance.late_rank, extent, f"{balance.late_rank} (late)", with_arrow=True)
    style.colour_bar(ax, image, f"wait per step ({unit})")
    style.finish(ax, ranks.finding(balance), "longitude (degrees)", "latitude (degrees)")


def matrix(ax: Axes, pairs: Sequence[traffic.RankPair], count: int) -> None:
    """Colour the bytes that each of `count` ranks sends to each other in a step. Many ranks are shown in groups."""
    group_size = math.ceil(count / _MOST_PIXELS)
    groups = math.ceil(count / group_size)
    senders, receivers, sent_bytes, _ = np.array(pairs).T
    group_bytes = np.zeros((groups, groups))
    np.add.at(group_bytes, (senders // group_size, receivers // group_size), sent_bytes)

    most_bytes = group_bytes.max()
    least_bytes = group_bytes[group_bytes > 0].min()
    scale = colors.LogNorm(min(least_bytes, most_bytes / 10), most_bytes)
    shades = colors.LinearSegmentedColormap.from_list("bytes", ["#B3E2D5", style.COLOURS["communication"], "#00382A"])
    edge = groups * group_size - 0.5
    image = ax.imshow(
        group_bytes, shades, scale, interpolation="nearest", extent=(-0.5, edge, edge, -0.5), aspect="auto"
    )
    if count <= _MOST_RANKS_WITH_SIZES:
        for pair in pairs:
            colour = "white" if scale(pair.bytes) > 0.4 else style.INK
            size = units.format_bytes(pair.bytes)
            ax.text(pair.receiver, pair.sender, size, ha="center", va="center", color=colour, size=8)

    meaning = "bytes per step"
    if group_size > 1:
        meaning += f", between groups of {group_size} ranks"
    style.colour_bar(ax, image, meaning, "B")
    style.whole_ticks(ax, "xy")
    received_bytes = np.bincount(receivers, weights=sent_bytes)
    title = (
        f"A step moves {units.format_bytes(sent_bytes.sum())}; rank {received_bytes.argmax()} receives most, "
        f"{units.format_bytes(received_bytes.max())}"
    )
    style.finish(ax, title, "receiving rank", "sending rank")


def _draw_borders(ax: Axes, owners: NDArray[np.intp], extent: _Extent) -> None:
    from scipy import ndimage  # It is slow to load, and only the map needs it.

    is_border = ndimage.maximum_filter(owners, 2) != ndimage.minimum_filter(owners, 2)
    borders = np.where(is_border, 1, np.nan)
    ax.imshow(borders, colors.ListedColormap([style.INK]), origin="lower", extent=extent, aspect="auto")


def _label_part(ax: Axes, is_inside: NDArray[np.bool_], extent: _Extent, text: str, *, with_arrow: bool) -> None:
    """Label the pixel of a part that is farthest from its border. A part without any pixel gets no label."""
    from scipy import ndimage

    # The padding makes the edge of the map count as a border.
    depth = ndimage.distance_transform_cdt(np.pad(is_inside, 1))[1:-1, 1:-1]
    if not depth.any():
        return
    west, east, south, north = extent
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    longitude = np.linspace(west, east, depth.shape[1])[column]
    latitude = np.linspace(south, north, depth.shape[0])[row]
    ax.annotate(
        text,
        xy=(longitude, latitude),
        xytext=(0, -24 if with_arrow else 0),
        textcoords="offset points",
        ha="center",
        va="center",
        fontsize=9,
        path_effects=[patheffects.withStroke(linewidth=2.5, foreground="white")],
        arrowprops={"arrowstyle": "-|>", "color": style.INK} if with_arrow else None,
    )
