"""Messages within and between nodes, and the links that are slow."""

from collections.abc import Iterator, Sequence

from haloperf import units
from haloperf.attribution.runs import nodes, slow_links
from haloperf.report.text import columns, numbers
from haloperf.simulation import reaches

_MOST_NAMED = 3
_INVISIBLE = 0.001  # A share of the step.
_REFERENCES: dict[slow_links.Reference, str] = {
    "other-links": "the other links need",
    "ethernet": "10 Gbit/s Ethernet would need about",
    "within-node": "messages within a node need",
}


def rows(split: nodes.Nodes | None, step_s: float) -> list[list[str]]:
    """Return the titles, then each part of the communication. One node gives no rows."""
    if split is None:
        return []

    def row(name: str, part: reaches.Part, note: str) -> list[str]:
        time = split.communication[part]
        return [f"  {name}", *numbers.milliseconds(time), numbers.percent(time.s / step_s), note]

    has_mixed = abs(split.communication["mixed"].s) > _INVISIBLE * step_s
    least = ", at least" if has_mixed else ""
    table = [
        [f"Communication on {split.count:,} nodes (modelled)", "ms", "95 %", "share", ""],
        row(f"within a node{least}", "within-node", _sent(split.traffic["within-node"])),
        row(f"between nodes{least}", "between-nodes", _sent(split.traffic["between-nodes"])),
    ]
    if has_mixed:
        table.append(row("mixed", "mixed", "in calls that serve both; it may belong to either row above"))
    if abs(split.communication["other"].s) > _INVISIBLE * step_s:
        table.append(row("other", "other", "pack, unpack and calls without a message"))
    return table


def table(split: nodes.Nodes | None, step_s: float) -> list[str]:
    """Lay out `rows`."""
    return columns.aligned(rows(split, step_s), "<>>><", indent="") if split else []


def sentences(split: nodes.Nodes | None, step_s: float) -> Iterator[str]:
    """Name the slow links, with what was measured of the worst and what speaks against it."""
    if split is None or split.slow is None:
        return
    links, gain_s = split.slow.links, split.slow.gain.s
    worst = links[0]
    measured = (
        f"a call that receives {units.format_bytes(worst.size_bytes)} over it is blocked for "
        f"{units.format_duration(worst.blocked_s)}, where {_REFERENCES[worst.reference]} "
        f"{units.format_duration(worst.expected_s)}."
    )
    is_sure = not (split.slow.is_doubtful or worst.alternatives)
    if len(links) == 1:
        yield f"The link {_between(worst.nodes)} {'is' if is_sure else 'looks'} slow: {measured}"
    else:
        listed = _listed([_between(link.nodes) for link in links])
        yield f"{len(links):,} links {'are' if is_sure else 'look'} slow: {listed}."
        for node in sorted(set.intersection(*(set(link.nodes) for link in links))):
            yield f"All end at {units.printable(node)}."
        yield f"The first is the worst: {measured}"
    yield f"In the model, that costs {units.format_duration(gain_s)} a step ({gain_s / step_s * 100:.0f} %)."
    if worst.alternatives:
        others = _listed([_between(pair) for pair in worst.alternatives])
        yield f"The same calls also wait for messages {others}, which were never timed apart and may be the slow ones."
    if split.slow.is_doubtful:
        waited = units.format_duration(split.slow.core_wait_s)
        yield f"A rank there waited {waited} a step for its core, which can look the same."


def _sent(traffic: nodes.Traffic) -> str:
    size = f" of {units.format_bytes(traffic.bytes)} in all" if traffic.bytes else ""
    return f"{units.counted(traffic.messages, 'message')} a step{size}"


def _between(pair: tuple[str, str]) -> str:
    first, second = map(units.printable, pair)
    return f"within {first}" if pair[0] == pair[1] else f"between {first} and {second}"


def _listed(texts: Sequence[str]) -> str:
    more = f", and {len(texts) - _MOST_NAMED:,} more" if len(texts) > _MOST_NAMED else ""
    return ", ".join(texts[:_MOST_NAMED]) + more
