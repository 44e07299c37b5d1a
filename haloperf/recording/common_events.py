"""The template: one list of events that holds the steps of every rank. An event that a step lacks takes no time."""

import bisect
import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

import msgspec

from haloperf.recording import steps
from haloperf.recording.steps import Key
from haloperf.results import run, timer_tree

MOST_EVENTS: Final = 20_000


class _Index:
    """Finds keys in a sequence without walking through it."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._positions = collections.defaultdict(list)
        for position, key in enumerate(keys):
            self._positions[key].append(position)

    def find(self, key: Key, start: int) -> int | None:
        """Return the first position of a key from `start` on, or None if there is none."""
        positions = self._positions.get(key, [])
        skipped = bisect.bisect_left(positions, start)
        return positions[skipped] if skipped < len(positions) else None


def merged(sequences: Iterable[Sequence[Key]], template: Sequence[Key] = ()) -> list[Key] | None:
    """Extend a template so that it holds each of these sequences, in its order. Return None if it gets too long."""
    extended = list(template)
    for sequence in sequences:
        extended = _with_missing_keys(extended, sequence)
        if len(extended) > MOST_EVENTS:
            return None
    return extended


def as_variant(keys: Sequence[Key], variant: int) -> Sequence[Key]:
    """Return keys that those of no other variant equal."""
    return [key._replace(variant=variant) for key in keys] if variant else keys


def _with_missing_keys(template: list[Key], sequence: Sequence[Key]) -> list[Key]:
    """Walk along the template and the sequence together, and insert each key that the rest of the template lacks."""
    index = _Index(template)
    extended = []
    copied = 0
    if template and sequence[0].variant != template[-1].variant:
        return [*template, *sequence]  # A new variant must not be put among the events of another.
    for key in sequence:
        position = index.find(key, start=copied)
        if position is None:
            extended.append(key)
        else:
            extended += template[copied : position + 1]
            copied = position + 1
    return extended + template[copied:]


def positions_in(template: Sequence[Key], sequence: Iterable[Key]) -> list[int]:
    """Return the position in the template of each key of a sequence that was merged into it."""
    index = _Index(template)
    positions = []
    start = 0
    for key in sequence:
        position = index.find(key, start)
        if position is None:
            raise ValueError(f"The template lacks {key}.")
        positions.append(position)
        start = position + 1
    return positions


def events_of(template: Sequence[Key]) -> list[run.Event]:
    """Return the run's events. An event's section is its outermost region."""
    return [
        run.Event(
            kind=key.kind,
            name=key.name or steps.END,
            section=key.path[0].region if key.path else timer_tree.STEP_TIMER,
            substep=0,
            exchange=key.is_exchange,
        )
        for key in template
    ]


def timers_of(template: Sequence[Key]) -> list[run.Timer]:
    """Return the run's timers. A timer that holds only kernels is on the device's clock."""
    timers = []
    for timer in timer_tree.tree_of(_open_timers(template)):
        kinds = {template[position].kind for call in timer.calls for position in call}
        timers.append(msgspec.structs.replace(timer, clock="device") if kinds == {"program"} else timer)
    return timers


def _open_timers(template: Sequence[Key]) -> Iterator[timer_tree.OpenTimers]:
    """Yield the timers that are open during each event, each with a value that tells its calls apart."""
    exchange_starts: dict[str, int] = {}
    for position, key in enumerate(template):
        call_by_timer: dict[str, object] = {timer_tree.STEP_TIMER: 0}
        for depth, call in enumerate(key.path, start=1):
            # A region inside itself counts once, as its outer call.
            call_by_timer.setdefault(_timer_name(call.region), key.path[:depth])
        if key.kind == "pack":
            exchange_starts[key.name] = position
        if key.kind == "program" and key.name == steps.DRAIN:
            call_by_timer.setdefault(steps.DRAIN, position)
        elif key.kind == "sync":
            call_by_timer.setdefault(f"{key.name or timer_tree.STEP_TIMER}.sync", position)
        elif key.is_exchange:
            call_by_timer.setdefault(f"{key.name}.exch", exchange_starts[key.name])
        yield [(name, "host", call) for name, call in call_by_timer.items()]


def _timer_name(region: str) -> str:
    """Keep a region apart from the timer table's own row of the same name."""
    return f"{region} (region)" if region == timer_tree.TOTAL_TIMER else region
