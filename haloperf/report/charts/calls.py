"""What single exchanges and programs cost."""

from collections.abc import Mapping, Sequence

from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from haloperf import units
from haloperf.attribution.runs import transports
from haloperf.report.charts import style
from haloperf.report.text import columns, logs
from haloperf.results import run

MOST_ROWS = 14


def exchanges(ax: Axes, standings: Sequence[transports.RankedTransport], links: Mapping[run.Reach, run.Link]) -> None:
    """Draw one call of each exchange over its size, beside the bare links' curves."""
    entries: dict[str, Artist] = {}
    costs = [cost for cost in standings[0].exchanges if cost.received_bytes]
    for standing, marker in zip(standings, style.MARKERS, strict=False):
        for cost in (cost for cost in standing.exchanges if cost.received_bytes):
            x, y, colour = cost.received_bytes, cost.whole.s * 1e6, style.COLOURS["communication"]
            ax.errorbar(x, y, yerr=style.reach(cost.whole, 1e6), color=colour, linewidth=1)
            (entries[f"{standing.name}, with pack and unpack"],) = ax.plot(x, y, marker, color=colour, mec=style.INK)
    smallest = min(cost.received_bytes for cost in costs)
    for (reach, link), line in zip(links.items(), ("-", "--"), strict=False):
        curve = [
            (size, s * 1e6) for size, s in zip(link.sizes_bytes, link.times_s, strict=True) if size > smallest / 100
        ]
        if curve:
            (entries[f"bare link, {reach}"],) = ax.plot(*zip(*curve, strict=True), line, color=style.MUTED)
    bare = [cost.received_bytes for cost in costs], [cost.bare_link_s * 1e6 for cost in costs]
    (entries["the same messages, bare"],) = ax.plot(*bare, "_", color=style.INK, markersize=9)
    style.logarithmic(ax, "xy")
    ax.xaxis.set_major_locator(ticker.LogLocator())
    ax.xaxis.set_major_formatter(ticker.EngFormatter("B"))
    ax.grid(color="#EEEEEE")
    style.legend(ax, entries)
    ratio = sum(cost.whole.s for cost in costs) / sum(cost.bare_link_s for cost in costs)
    title = f"Exchanges over {standings[0].name} take {ratio:.1f} times as long as their bytes on the bare link"
    style.finish(ax, title, "received in one call, mean over ranks", "time of one call (us)")


def programs(ax: Axes, times_s: Mapping[str, float], baseline_s: Mapping[str, float], statistic: str) -> None:
    """Draw the programs that changed most, or without a baseline the longest."""

    def change_s(name: str) -> float:
        return times_s.get(name, 0) - baseline_s.get(name, 0)

    names = sorted({**times_s, **baseline_s}, key=lambda name: -abs(change_s(name)))
    unit, factor = logs.unit_of(max([*times_s.values(), *baseline_s.values()]))
    for row, name in enumerate(names[:MOST_ROWS]):
        new, old = times_s.get(name), baseline_s.get(name)
        if baseline_s:
            ax.barh(row - 0.19, (old or 0) * factor, 0.36, color=style.PALE)
            ax.barh(row + 0.19, (new or 0) * factor, 0.36, color=style.INK)
            text = f"{new / old:.2f}x" if new is not None and old else "only one side"
        else:
            ax.barh(row, (new or 0) * factor, 0.66, color=style.COLOURS["compute"])
            text = units.format_duration(new or 0)
        style.beside(ax, text, max(new or 0, old or 0) * factor, row)
    style.rows(ax, names[:MOST_ROWS])
    ax.set_xlim(0, 1.2 * ax.dataLim.xmax or 1)
    first, amount = columns.shortened(names[0], 50), units.format_duration(abs(change_s(names[0])))
    title = f"{first} takes longest, {amount}"
    if baseline_s:
        style.legend(ax, {"baseline": style.PALE, "candidate": style.INK})
        title = f"{first} differs most, {amount} {'longer' if change_s(names[0]) > 0 else 'shorter'}"
    some = f"; {MOST_ROWS} of {len(names):,}" * (len(names) > MOST_ROWS)
    style.finish(ax, title if change_s(names[0]) else "No time differs", f"{statistic} ({unit}){some}")
