"""The ranking of transports, and each exchange against the bare link."""

from collections.abc import Sequence

from haloperf import units
from haloperf.attribution.runs import transports
from haloperf.report.text import columns, numbers


def ranking(ranked: Sequence[transports.RankedTransport]) -> list[str]:
    """Return one row per transport, or nothing if there is only one."""
    if len(ranked) < 2:
        return []
    best = ranked[0]
    rows = [["Transports, best first, ms", "communication", "95 %", "step", "95 %", ""]]
    for transport in ranked:
        if transport is best:
            note = ""
        elif transport.measurably_behind:
            note = f"{' '.join(numbers.milliseconds(transport.behind, signed=True))} against {best.name}"
        else:
            note = f"no measurable difference from {best.name}"
        times = [*numbers.milliseconds(transport.communication), *numbers.milliseconds(transport.step)]
        rows.append([f"  {transport.name}", *times, note])
    return columns.aligned(rows, "<>>>><", indent="")


def against_the_link(ranked: Sequence[transports.RankedTransport]) -> list[str]:
    """Return one row per exchange, with two columns per transport."""
    if not any(cost.bare_link_s for transport in ranked for cost in transport.exchanges):
        return []
    titles = ["One call, us", "received", "bare link"]
    for transport in ranked:
        titles += [transport.name, "x link"]
    by_exchange = zip(*(transport.exchanges for transport in ranked), strict=True)
    rows = [titles, *map(_exchange_row, by_exchange)]
    note = "A call includes pack and unpack, and no wait for a late neighbour. The link only moves the bytes."
    return [*columns.aligned(rows, "<" + ">" * (len(titles) - 1), indent=""), note]


def _exchange_row(costs: Sequence[transports.ExchangeCost]) -> list[str]:
    """Show what one exchange costs with each transport."""
    bare_s = costs[0].bare_link_s
    name = columns.shortened(units.printable(costs[0].name), 30)
    row = [f"  {name}", units.format_bytes(costs[0].received_bytes), f"{bare_s * 1e6:.0f}"]
    for cost in costs:
        row += [f"{cost.whole.s * 1e6:.0f}", f"{cost.whole.s / bare_s:.1f}" if bare_s else ""]
    return row
