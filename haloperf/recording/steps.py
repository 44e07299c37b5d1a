"""From one step's marks to stretches of time without a gap."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple, TypeAlias

from haloperf.recording import regions
from haloperf.recording.regions import Mark
from haloperf.results import run

OUTSIDE: Final = "outside regions"
END: Final = "end of step"
DRAIN: Final = "waiting for the GPU"
Call: TypeAlias = tuple[str, int]  # A region, and which of its calls within the enclosing call.


class Key(NamedTuple):
    """Identifies a stretch across steps and ranks. `phases` counts the exchanges' phases before it."""

    phases: int
    path: tuple[Call, ...]
    kind: run.EventKind
    name: str
    after: Call | None = None

    @property
    def is_exchange(self) -> bool:
        """Tell whether the halo mode governs it."""
        return self.kind in run.PHASES and (self.kind, self.name) != ("sync", "")


class Stretch(NamedTuple):
    """The numbers are those of the marks that hold its times."""

    key: Key
    first: int
    last: int
    began: int | None = None
    kernel: int | None = None


class Timing(NamedTuple):
    """`queued` says that CUDA events time the kernels. Without them, a wait for the GPU is all that shows its work."""

    queued: bool
    drains: bool
    innermost: frozenset[str] = frozenset()  # Regions that held no other in some call, on any rank.


@dataclasses.dataclass
class _Frame:
    path: tuple[Call, ...]
    calls: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    after: Call | None = None
    own: list[int] = dataclasses.field(default_factory=list)
    values: dict[str, int] = dataclasses.field(default_factory=dict)


class ParsedStep:
    """An innermost region is compute, apart from its exchanges. All other time is the host's."""

    def __init__(self, marks: Sequence[Mark], timing: Timing) -> None:
        self.stretches: list[Stretch] = []
        self.problems: set[tuple[str, str]] = set()
        self.innermost: set[str] = set()
        self._timing, self._frames, self._phases = timing, [_Frame(())], 0
        self._since, self._inside = 0, regions.RESUME
        for index, mark in enumerate(marks[1:], 1):
            self._take(index, mark)

    @property
    def exchanges(self) -> tuple[tuple[str, str], ...]:
        """List the starts and the ends of its exchanges in order."""
        return tuple((s.key.kind, s.key.name) for s in self.stretches if s.key.kind in ("post", "wait"))

    def _take(self, index: int, mark: Mark) -> None:
        in_exchange = self._inside != regions.RESUME
        if mark.action in ("began", "kernel") and not in_exchange:
            self._frames[-1].values[mark.action] = index
        if mark.action in ("began", "kernel", "gc", "stalled") or (in_exchange and mark.action in ("open", "close")):
            return
        names = [frame.path[-1][0] for frame in self._frames[1:]]
        if mark.action == "close" and mark.name not in names:
            self.problems.add(("opened before its step", mark.name))
            return
        self._end_stretch(index)
        frame = self._frames[-1]
        if mark.action == "open":
            frame.calls[mark.name] += 1
            self._frames.append(_Frame((*frame.path, (mark.name, frame.calls[mark.name]))))
        elif mark.action == "close" or mark == Mark("sync"):
            while names and (name := names.pop()) != mark.name:
                self.problems.add(("left open", name))
                self._close()
            if mark.name:
                self._close()
        if mark.action not in ("open", "close"):
            self._inside = mark

    def _end_stretch(self, index: int) -> None:
        frame, (action, name) = self._frames[-1], self._inside
        if action == "resume":
            frame.own.append(len(self.stretches))
            name = frame.path[-1][0] if frame.path else OUTSIDE
            self.stretches.append(Stretch(Key(self._phases, frame.path, "host", name, frame.after), self._since, index))
        else:
            for kind, label, lasts in self._phases_of(action, name):
                self.stretches.append(
                    Stretch(Key(self._phases, frame.path, kind, label), self._since, index if lasts else self._since)
                )
                self._phases += 1
        self._since = index

    def _phases_of(self, action: str, name: str) -> Iterator[tuple[run.EventKind, str, bool]]:
        """Pack and unpack are inside the user's calls, so they take no time of their own."""
        if action == "sync":
            if self._timing.drains:
                yield "program", DRAIN, True
            yield "sync", name, not self._timing.drains
        elif action == "post":
            yield from (("pack", name, False), ("post", name, True))
        else:
            yield from (("wait", name, True), ("unpack", name, False))

    def _close(self) -> None:
        frame = self._frames.pop()
        self._frames[-1].after = frame.path[-1]
        began, kernel = frame.values.get("began"), frame.values.get("kernel")
        if frame.calls or len(frame.own) > 1:
            if began is not None:
                self.problems.add(("not innermost", frame.path[-1][0]))
            began = kernel = None
        elif (
            began is not None and not self._timing.queued
        ):  # GT4Py's metrics drain the queue, so the host's time holds.
            began = kernel = None
        name = frame.path[-1][0]
        self.innermost |= set() if frame.calls else {name}
        if (not frame.calls or name in self._timing.innermost) and (began is not None) == self._timing.queued:
            for number in frame.own:
                key, first, last, *_ = self.stretches[number]
                self.stretches[number] = Stretch(key._replace(kind="program"), first, last, began, kernel)
