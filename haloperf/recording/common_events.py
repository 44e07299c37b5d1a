"""One list of events that holds every rank's steps. What a step lacks takes no time in it."""

import bisect
import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

import msgspec

from haloperf.errors import InputError
from haloperf.recording import steps
from haloperf.recording.steps import Key
from haloperf.results import run, timer_tree

MOST_EVENTS: Final = 20_000


def merged(sequences: Iterable[Sequence[Key]]) -> list[Key]:
    """Return a sequence that has each of these in it, in its order. They must have the same exchanges."""
    whole: list[Key] = []
    for sequence in sequences:
        joined, taken, where = [], 0, _positions(whole)
        for key in sequence:
            if (found := _next(where, key, taken)) is None:
                joined.append(key)
            else:
                joined += whole[taken : found + 1]
                taken = found + 1
        if len(whole := joined + whole[taken:]) > MOST_EVENTS:
            raise InputError(
                f"The steps have more than {MOST_EVENTS:,} different parts. Use fewer regions, with names that are the "
                "same in every step."
            )
    return whole


def places(template: Sequence[Key], sequence: Iterable[Key]) -> list[int]:
    """Find a sequence that was merged into the template."""
    found, where = [-1], _positions(template)
    for key in sequence:
        found.append(_next(where, key, found[-1] + 1) or 0)
    return found[1:]


def events_of(template: Sequence[Key]) -> list[run.Event]:
    """Name each event's section after its outermost region."""
    return [
        run.Event(
            kind=key.kind,
            name=key.name or steps.END,
            section=key.path[0][0] if key.path else timer_tree.STEP_TIMER,
            substep=0,
            exchange=key.is_exchange,
        )
        for key in template
    ]


def timers_of(template: Sequence[Key]) -> list[run.Timer]:
    """A timer that holds only kernels is on the device's clock."""
    return [
        msgspec.structs.replace(timer, clock="device")
        if all(template[number].kind == "program" for call in timer.calls for number in call)
        else timer
        for timer in timer_tree.tree_of(_paths(template))
    ]


def _paths(template: Sequence[Key]) -> Iterator[timer_tree.OpenTimers]:
    started: dict[str, int] = {}
    for index, key in enumerate(template):
        calls: dict[str, object] = {timer_tree.STEP_TIMER: 0}
        for depth, (name, _) in enumerate(key.path, 1):  # A region inside itself counts once.
            calls.setdefault(f"{name} (region)" if name == timer_tree.TOTAL_TIMER else name, key.path[:depth])
        if key.kind == "pack":
            started[key.name] = index
        if key.kind == "sync" or key.name == steps.DRAIN:
            calls.setdefault(key.name if key.kind == "program" else f"{key.name or timer_tree.STEP_TIMER}.sync", index)
        elif key.is_exchange:
            calls.setdefault(f"{key.name}.exch", started[key.name])
        yield [(name, "host", call) for name, call in calls.items()]


def _positions(keys: Sequence[Key]) -> dict[Key, list[int]]:
    where = collections.defaultdict(list)
    for position, key in enumerate(keys):
        where[key].append(position)
    return dict(where)


def _next(where: dict[Key, list[int]], key: Key, first: int) -> int | None:
    positions = where.get(key, [])
    return positions[at] if (at := bisect.bisect_left(positions, first)) < len(positions) else None
