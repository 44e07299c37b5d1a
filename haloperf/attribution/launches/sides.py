"""What holds for the launches of one side, be they runs or logs."""

import collections
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from haloperf import units
from haloperf.errors import InputError
from haloperf.results import run
from haloperf.results.statistics import Mask


class LaunchStep(run.Record, frozen=True):
    """One launch's step. A `disturbed` launch was far slower than most of its side, and is in no other figure."""

    source: str
    step_s: float
    disturbed: bool


def listed(sources: Sequence[str], steps_s: Sequence[float], kept: Mask) -> tuple[LaunchStep, ...]:
    """Return the record of each launch."""
    return tuple(
        LaunchStep(source=source, step_s=step_s, disturbed=not is_kept)
        for source, step_s, is_kept in zip(sources, steps_s, kept, strict=True)
    )


def require_alike(side: str, sources: Sequence[str], facts: Sequence[Mapping[str, object]]) -> None:
    """Refuse launches that are not of one thing, since their differences would pass for noise."""
    first = facts[0]
    for source, other in zip(sources, facts, strict=True):
        unlike = [
            f"{name} ({first.get(name) or 'unset'} and {other.get(name) or 'unset'})"
            for name in {**first, **other}
            if first.get(name) != other.get(name)
        ]
        if unlike:
            raise InputError(
                f"The {side}'s launches are not of one thing: {sources[0]} and {source} differ in {', '.join(unlike)}."
            )


def unlike(side: str, sources: Sequence[str], values: Sequence[object], what: str) -> Iterator[run.Caveat]:
    """Warn if the launches differ in something that may be harmless."""
    for source, value in zip(sources, values, strict=True):
        if value != values[0]:
            message = f"{side}: {sources[0]} and {source} differ in {what}. If that matters, it passes for noise here."
            yield run.Caveat(kind="unlike-cases", message=message)
            return


def copies(side: str, sources: Sequence[str], times: Sequence[object]) -> Iterator[run.Caveat]:
    """Warn if two launches have the very same times."""
    for index, source in enumerate(sources):
        first = times.index(times[index])
        if first < index:
            message = (
                f"{side}: {sources[first]} and {source} have the very same times. If one is a copy of the other, the "
                "intervals are too narrow."
            )
            yield run.Caveat(kind="few-samples", message=message)
            return


def disturbed(side: str, launches: Sequence[LaunchStep]) -> Iterator[run.Caveat]:
    """Say which launches are left out, and how much time that is."""
    left_out = [launch for launch in launches if launch.disturbed]
    if not left_out:
        return
    spell = units.format_duration
    names = ", ".join(f"{launch.source} ({spell(launch.step_s)})" for launch in left_out)
    all_s = float(np.mean([launch.step_s for launch in launches]))
    kept_s = float(np.mean([launch.step_s for launch in launches if not launch.disturbed]))
    message = (
        f"{side}: The figures leave out {names} as disturbed. The mean of all {len(launches)} launches is "
        f"{spell(all_s)} instead of {spell(kept_s)}. If only this side has such launches, they may be its own cost: "
        "launch both more often."
    )
    yield run.Caveat(kind="outliers", message=message)


def warnings(side: str, sources: Sequence[str], by_launch: Sequence[Sequence[run.Caveat]]) -> Iterator[run.Caveat]:
    """Yield the launches' own warnings. Of each kind, only those of the first launch that has it are spelled out."""
    having = collections.defaultdict(list)
    for index, caveats in enumerate(by_launch):
        for kind in {caveat.kind for caveat in caveats}:
            having[kind].append(index)
    for index, caveats in enumerate(by_launch):
        for caveat in caveats:
            first, *others = having[caveat.kind]
            if index != first:
                continue
            label = side if len(sources) == 1 else f"{side}, {sources[index]}"
            if others:
                label += f" and {len(others)} more"
            yield run.Caveat(kind=caveat.kind, message=f"{label}: {caveat.message}")


def late_rank(by_launch: Sequence[int | None]) -> int | None:
    """Return the rank that is late in more than half of the launches."""
    rank, count = collections.Counter(by_launch).most_common(1)[0]
    return rank if count > len(by_launch) / 2 else None
