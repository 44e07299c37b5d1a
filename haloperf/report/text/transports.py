"""The ranking of transports, and each exchange against the bare link."""

from collections.abc import Sequence

from haloperf import units
from haloperf.attribution.runs import transports
from haloperf.report.text import columns, numbers


def ranking(standings: Sequence[transports.RankedTransport]) -> list[str]:
    """Return nothing for a single transport."""
    rows = [["Transports, best first, ms", "communication", "95 %", "step", "95 %", ""]]
    for place, standing in enumerate(standings):
        note = f"{' '.join(numbers.milliseconds(standing.behind, signed=True))} against {standings[0].name}"
        if not standing.measurably_behind:
            note = f"no measurable difference from {standings[0].name}" * (place > 0)
        times = (
            cell for estimate in (standing.communication, standing.step) for cell in numbers.milliseconds(estimate)
        )
        rows.append([f"  {standing.name}", *times, note])
    return columns.aligned(rows, "<>>>><", indent="") if len(standings) > 1 else []


def against_the_link(standings: Sequence[transports.RankedTransport]) -> list[str]:
    """Return one row per exchange, with two columns per transport."""
    if not any(cost.bare_link_s for standing in standings for cost in standing.exchanges):
        return []
    rows = [["One call, us", "received", "bare link", *(cell for s in standings for cell in (s.name, "x link"))]]
    for costs in zip(*(standing.exchanges for standing in standings), strict=True):
        bare_s = costs[0].bare_link_s
        cells = (
            cell for c in costs for cell in (f"{c.whole.s * 1e6:.0f}", f"{c.whole.s / bare_s:.1f}" if bare_s else "")
        )
        name = columns.shortened(units.printable(costs[0].name), 30)
        rows.append([f"  {name}", units.format_bytes(costs[0].received_bytes), f"{bare_s * 1e6:.0f}", *cells])
    note = "A call includes pack and unpack, and no wait for a late neighbour. The link only moves the bytes."
    return [*columns.aligned(rows, "<" + ">" * (len(rows[0]) - 1), indent=""), note]
