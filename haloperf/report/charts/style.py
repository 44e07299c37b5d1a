"""What all plots share: colours, titles, and the note on what is modelled."""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Final

from matplotlib import artist, colors, patches, ticker
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from haloperf import units
from haloperf.report.text import columns
from haloperf.results import bounds
from haloperf.results.statistics import Estimate

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS: Final = {
    "compute": "#0072B2",
    "imbalance": "#CC79A7",
    "python": "#E69F00",
    "communication": "#009E73",
    "unexplained": "#999999",
    "blocked": "#DDDDDD",
}
INK: Final = "#222222"
MUTED: Final = "#666666"
PALE: Final = "#BBBBBB"
ALERT: Final = "#D55E00"
MARKERS: Final = "osD^vPX"
_LABEL_WIDTH = 42


def literal(text: str) -> str:
    """Keep a name from being read as a formula."""
    return units.printable(text).replace("$", r"\$")


def label(name: str) -> str:
    """Fit a name of up to 84 characters on two lines."""
    name = columns.shortened(name, 2 * _LABEL_WIDTH)
    if len(name) <= _LABEL_WIDTH:
        return literal(name)
    middle = len(name) // 2
    gaps = (at for at in range(middle - 8, middle + 9) if name[at - 1] in "_ .:/")
    cut = min(gaps, key=lambda at: abs(at - middle), default=middle)
    return f"{literal(name[:cut])}\n{literal(name[cut:])}"


def finish(ax: Axes, title: str, xlabel: str, ylabel: str = "") -> None:
    """State the finding, and name the axes."""
    names = ax.get_yticklabels() if isinstance(ax.yaxis.get_major_locator(), ticker.FixedLocator) else []
    indent = max((len(line) for name in names for line in name.get_text().splitlines()), default=0)
    lines = textwrap.wrap(title, max(30, int(10 * _inches(ax) - 0.72 * max(8, indent) - 5)))
    ax.set_title("\n".join(map(literal, lines)), loc="left", y=1, fontsize=11, fontweight="bold", color=INK)
    ax.set_xlabel(literal(xlabel), fontsize=9)
    ax.set_ylabel(literal(ylabel), fontsize=9)
    ax.tick_params(which="both", labelsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)


def footnote(ax: Axes, text: str) -> None:
    """Write below the plot, so that the note travels with a pasted picture."""
    lines = "\n".join(
        literal(line) for part in text.splitlines() for line in textwrap.wrap(part, max(40, int(18 * _inches(ax))))
    )
    place = (ax.yaxis.get_tightbbox, ax.xaxis.label)
    ax.annotate(lines, (0, 0), (0, -7), place, "offset points", fontsize=6.8, color=MUTED, va="top")  # type: ignore[arg-type]


def legend(ax: Axes, entries: Mapping[str, str | artist.Artist]) -> None:
    """List colours or artists beside the plot."""
    handles = [patches.Patch(color=entry) if isinstance(entry, str) else entry for entry in entries.values()]
    names = ["\n".join(map(literal, textwrap.wrap(columns.shortened(name, 84), 28))) for name in entries]
    box = ax.legend(handles, ["x"] * len(names), loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=8)
    for text, name in zip(box.get_texts(), names, strict=True):  # A name with a leading underscore would be hidden.
        text.set_text(name)


def mark_modelled(ax: Axes, causes: Collection[str]) -> None:
    """Say in the legend which colours stand for modelled time."""
    if box := ax.get_legend():
        for handle, text in zip(box.legend_handles, box.get_texts(), strict=True):
            colour = colors.to_hex(handle.get_facecolor()).upper() if isinstance(handle, patches.Patch) else None
            if colour in map(COLOURS.get, causes):
                text.set_text(f"{text.get_text()} (modelled)")


def rows(ax: Axes, names: Sequence[str]) -> None:
    """Name the rows of a horizontal plot, from the top."""
    ax.set_yticks(range(len(names)), list(map(label, names)))
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color="#EEEEEE")


def whole_ticks(ax: Axes, axes: str) -> None:
    """Count ranks or steps along x, y or both."""
    for axis in axes:
        getattr(ax, f"{axis}axis").set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))


def reach(estimate: Estimate, factor: float) -> list[list[float]]:
    """Return an error bar's two arms. An unknown interval has none."""
    low_s, high_s = bounds.low(estimate), bounds.high(estimate)
    return [[max(0, estimate.s - low_s) * factor], [max(0, high_s - estimate.s) * factor]]


def beside(ax: Axes, text: str, x: float, y: float, colour: str = INK) -> None:
    """Write to the right of a point."""
    ax.annotate(literal(text), (x, y), (5, 0), textcoords="offset points", va="center", fontsize=8, color=colour)


def colour_bar(ax: Axes, image: AxesImage, meaning: str, unit: str = "") -> None:
    """Explain an image's colours beside it."""
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.025, 1)))
    bar.set_label("\n".join(textwrap.wrap(meaning, 34)), fontsize=9)
    if unit:
        bar.ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        bar.ax.yaxis.set_major_formatter(ticker.EngFormatter(unit))
        bar.ax.yaxis.set_minor_formatter(ticker.NullFormatter())
    bar.ax.tick_params(which="both", labelsize=8)


def logarithmic(ax: Axes, axes: str) -> None:
    """Use a logarithmic scale with plain numbers. The data must be drawn already."""
    for name in axes:
        getattr(ax, f"set_{name}scale")("log")
        axis, (low, high) = getattr(ax, f"{name}axis"), getattr(ax, f"get_{name}lim")()
        wide = ticker.LogLocator(subs=(1,) if high > 1000 * low else (1, 2, 5))
        axis.set_major_locator(wide if high > 8 * low else ticker.AutoLocator())
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
        axis.set_minor_formatter(ticker.NullFormatter())


def _inches(ax: Axes) -> float:
    """Return the width of the figure's share that an Axes has, with its labels and legend."""
    place = ax.get_subplotspec()
    share = len(place.colspan) / place.get_gridspec().ncols if place else ax.get_position().width
    return share * ax.figure.bbox.width / ax.figure.dpi
