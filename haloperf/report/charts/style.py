"""What all plots share: colours, titles, and the note on what is modelled."""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Final

from matplotlib import artist, colors, patches, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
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
GRID: Final = "#EEEEEE"
MARKERS: Final = "osD^vPX"
_LABEL_WIDTH = 42
_LEGEND_WIDTH = 28
_FARTHEST_CUT = 8  # How many characters from its middle a long name may be broken.


def literal(text: str) -> str:
    """Keep a name from being read as a formula."""
    return units.printable(text).replace("$", r"\$")


def label(name: str) -> str:
    """Fit a name on one or two lines. It is broken near its middle, after a separator if there is one."""
    name = columns.shortened(name, 2 * _LABEL_WIDTH)
    if len(name) <= _LABEL_WIDTH:
        return literal(name)
    middle = len(name) // 2
    near_middle = range(middle - _FARTHEST_CUT, middle + _FARTHEST_CUT + 1)
    after_separators = [index for index in near_middle if name[index - 1] in "_ .:/"]
    cut = min(after_separators, key=lambda index: abs(index - middle), default=middle)
    return f"{literal(name[:cut])}\n{literal(name[cut:])}"


def finish(ax: Axes, title: str, xlabel: str, ylabel: str = "") -> None:
    """Give a plot its title, which states the finding, and name its axes."""
    # An inch holds about 10 characters of the title. It starts after the rows' names, whose font is smaller.
    names_width = 0.72 * max(8, _longest_row_name(ax))
    title_width = max(30, int(10 * _inches(ax) - names_width - 5))
    ax.set_title(_wrapped(title, title_width), loc="left", y=1, fontsize=11, fontweight="bold", color=INK)
    ax.set_xlabel(literal(xlabel), fontsize=9)
    ax.set_ylabel(literal(ylabel), fontsize=9)
    ax.tick_params(which="both", labelsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)


def footnote(ax: Axes, text: str) -> None:
    """Write a note below the plot, so that it travels with a pasted picture."""
    width = max(40, int(18 * _inches(ax)))  # An inch holds about 18 characters of this font.
    paragraphs = [_wrapped(paragraph, width) for paragraph in text.splitlines() if paragraph]
    # The note starts where the labels of the y axis do, and hangs below the label of the x axis.
    anchors = (ax.yaxis.get_tightbbox, ax.xaxis.label)
    ax.annotate(
        "\n".join(paragraphs),
        xy=(0, 0),
        xycoords=anchors,  # type: ignore[arg-type]
        xytext=(0, -7),
        textcoords="offset points",
        fontsize=6.8,
        color=MUTED,
        va="top",
    )


def legend(ax: Axes, entries: Mapping[str, str | artist.Artist]) -> None:
    """Put a legend beside the plot. Each entry is a name with its colour or its artist."""
    handles = [patches.Patch(color=entry) if isinstance(entry, str) else entry for entry in entries.values()]
    # matplotlib would hide a name that starts with an underscore, so the names are filled in afterwards.
    placeholders = ["x"] * len(entries)
    box = ax.legend(handles, placeholders, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=8)
    for text, name in zip(box.get_texts(), entries, strict=True):
        text.set_text(_wrapped(columns.shortened(name, 3 * _LEGEND_WIDTH), _LEGEND_WIDTH))


def mark_modelled(ax: Axes, causes: Collection[str]) -> None:
    """Say in the legend which colours stand for modelled time."""
    box = ax.get_legend()
    if not box:
        return
    modelled_colours = [COLOURS[cause] for cause in causes]
    for handle, text in zip(box.legend_handles, box.get_texts(), strict=True):
        if isinstance(handle, patches.Patch) and colors.to_hex(handle.get_facecolor()).upper() in modelled_colours:
            text.set_text(f"{text.get_text()} (modelled)")


def rows(ax: Axes, names: Sequence[str]) -> None:
    """Name the rows of a horizontal plot, from the top."""
    ax.set_yticks(range(len(names)), list(map(label, names)))
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color=GRID)


def whole_ticks(ax: Axes, axes: str) -> None:
    """Put the ticks of the axes "x", "y" or "xy" on whole numbers, to count ranks or steps."""
    for name in axes:
        axis = ax.xaxis if name == "x" else ax.yaxis
        axis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))


def reach(time: Estimate | bounds.Bounds, factor: float) -> list[list[float]]:
    """Return the lengths of an error bar's two arms, as matplotlib takes them. An unknown interval has none."""
    below_s = max(0, time.s - bounds.low(time))
    above_s = max(0, bounds.high(time) - time.s)
    return [[below_s * factor], [above_s * factor]]


def beside(ax: Axes, text: str, x: float, y: float, colour: str = INK) -> None:
    """Write to the right of a point."""
    ax.annotate(literal(text), (x, y), (5, 0), textcoords="offset points", va="center", fontsize=8, color=colour)


def colour_bar(ax: Axes, image: AxesImage, meaning: str, unit: str = "") -> None:
    """Explain an image's colours beside it. With a `unit`, the ticks are those of a logarithmic scale."""
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.025, 1)))
    bar.set_label("\n".join(textwrap.wrap(meaning, 34)), fontsize=9)
    if unit:
        bar.ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        bar.ax.yaxis.set_major_formatter(ticker.EngFormatter(unit))
        bar.ax.yaxis.set_minor_formatter(ticker.NullFormatter())
    bar.ax.tick_params(which="both", labelsize=8)


def logarithmic(ax: Axes, axes: str) -> None:
    """Make the axes "x", "y" or "xy" logarithmic, with plain numbers. The data must be drawn already."""
    if "x" in axes:
        ax.set_xscale("log")
        _plain_log_ticks(ax.xaxis, *ax.get_xlim())
    if "y" in axes:
        ax.set_yscale("log")
        _plain_log_ticks(ax.yaxis, *ax.get_ylim())


def _plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Choose the ticks of a logarithmic axis, so that a narrow range has enough and a wide one not too many."""
    if high > 1000 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1,)))
    elif high > 8 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    else:
        axis.set_major_locator(ticker.AutoLocator())
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def _wrapped(text: str, width: int) -> str:
    lines = textwrap.wrap(text.replace(" %", "\N{NO-BREAK SPACE}%"), width)  # A share stays on one line.
    return "\n".join(literal(line.replace("\N{NO-BREAK SPACE}%", " %")) for line in lines)


def _longest_row_name(ax: Axes) -> int:
    """Count the characters in the longest line of the rows' names. A y axis with numbers has none."""
    if not isinstance(ax.yaxis.get_major_locator(), ticker.FixedLocator):
        return 0
    lines = [line for name in ax.get_yticklabels() for line in name.get_text().splitlines()]
    return max(map(len, lines), default=0)


def _inches(ax: Axes) -> float:
    """Return the width of that part of the figure which an Axes has for itself, its labels and its legend."""
    place = ax.get_subplotspec()
    share = len(place.colspan) / place.get_gridspec().ncols if place else ax.get_position().width
    return share * ax.figure.bbox.width / ax.figure.dpi
