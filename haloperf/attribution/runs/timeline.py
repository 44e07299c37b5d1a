"""What the host and the device of some ranks did when, on their shared clock."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from haloperf.results import reading, run, samples

# `blocked` is the host's wait for its device, and `imbalance` its wait for a neighbour that has not yet posted.
Activity: TypeAlias = Literal["compute", "python", "communication", "imbalance", "blocked"]


class Span(NamedTuple):
    """One stretch of one lane."""

    lane: run.Clock
    activity: Activity
    event: run.Event
    start_s: float
    duration_s: float


class Message(NamedTuple):
    """From the start of the sender's post to the end of the receiver's wait."""

    exchange: str
    sender: int
    receiver: int
    sent_s: float
    received_s: float


@dataclasses.dataclass(frozen=True)
class ShownSteps:
    """Consecutive steps, of which `step` is the one that was asked for."""

    description: run.Run
    mode: run.Mode
    times: samples.Samples
    step: int

    def bounds_s(self, rank: int, step: int) -> list[float]:
        """Return the start of a rank's step, and the end of each event."""
        ends = np.cumsum(self.times.host_s[rank, step], dtype=float)
        return [float(self.times.start_s[rank, step] + s) for s in (0, *ends)]

    def spans(self, rank: int, step: int) -> Iterator[Span]:
        """Yield the host's stretches in order, each followed by the device's work that it launched."""
        bounds = self.bounds_s(rank, step)
        posts = {other: self.bounds_s(other, step) for other in senders(self.description, rank)}
        for index, event, posted in self._acting():
            start_s, end_s = bounds[index : index + 2]
            device_s = float(self.times.device_s[rank, step, index])
            activity: Activity = "communication" if event.exchange else "python"
            stretches: list[tuple[Activity, float, float]] = [(activity, start_s, end_s)]
            if event.kind in ("sync", "readback"):
                stretches = [("blocked", start_s, end_s)]
            elif event.kind == "wait":
                last_s = max((posts[other][posted] for other in self._senders(rank, event)), default=start_s)
                last_s = min(max(last_s, start_s), end_s)
                stretches = [("imbalance", start_s, last_s), ("communication", last_s, end_s)]
            elif self.description.synchronous and not event.exchange:
                launched_s = max(start_s, end_s - device_s)
                stretches = [("python", start_s, launched_s), ("blocked", launched_s, end_s)]
            yield from (Span("host", what, event, a, b - a) for what, a, b in stretches if b > a)
            if device_s:
                began_s = bounds[0] + float(self.times.device_start_s[rank, step, index])
                yield Span("device", "communication" if event.exchange else "compute", event, began_s, device_s)

    def messages(self, ranks: Sequence[int], step: int) -> Iterator[Message]:
        """Yield those between the given ranks."""
        bounds = {rank: self.bounds_s(rank, step) for rank in ranks}
        for index, event, posted in self._acting():
            for receiver in ranks if event.kind == "wait" else ():
                for sender in self._senders(receiver, event) & bounds.keys():
                    yield Message(event.name, sender, receiver, bounds[sender][posted], bounds[receiver][index + 1])

    def _acting(self) -> Iterator[tuple[int, run.Event, int]]:
        """Yield each event that acts with its number, and that of its exchange's last post."""
        posted: dict[str, int] = {}
        for index, event in enumerate(self.description.events):
            if event.kind == "post":
                posted[event.name] = index
            if event.acts(self.mode, len(self.description.ranks)):
                yield index, event, posted.get(event.name, 0)

    def _senders(self, rank: int, event: run.Event) -> set[int]:
        return set(self.description.ranks[rank].shares[self.description.exchanges[event.name].dim].receives)


def senders(description: run.Run, rank: int) -> set[int]:
    """Return the ranks that send anything to one."""
    return {sender for share in description.ranks[rank].shares.values() for sender in share.receives}


def around(description: run.Run, first: int, count: int) -> list[int]:
    """Return a rank and those nearest to it, so that the messages between them can be shown."""
    chosen = [first]
    for rank in chosen:
        if len(chosen) < count:
            chosen += sorted(senders(description, rank) - set(chosen))
    return sorted(list(dict.fromkeys([*chosen, *range(len(description.ranks))]))[:count])


def typical(stored: reading.StoredRun, mode: run.Mode) -> ShownSteps:
    """Return the block of the step that is nearest to the median."""
    step_s = stored.step_s(mode)
    return ShownSteps(
        stored.description, mode, *stored.block_of(mode, int(np.abs(step_s - np.median(step_s)).argmin()))
    )


def first_warmup(stored: reading.StoredRun, mode: run.Mode) -> ShownSteps | None:
    """Return the mode's very first steps, if the run kept them apart."""
    chunk = next(stored.chunks(mode, warmup=True), None)
    return ShownSteps(stored.description, mode, chunk, 0) if chunk else None
