"""A recording's steps as stages that all ranks pass together, so that any number of ranks can pass them.

A *stage* is some work, and then one exchange or one collective. The last stage of a step has only work. Ranks differ in
their calls, since one at an edge has fewer neighbours, but they agree in their stages.
"""

import collections
import dataclasses
import enum
import math
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

import numpy as np

from haloperf.calls import events
from haloperf.results import samples, trace
from haloperf.results.trace import Kind
from haloperf.simulation import costs

# Two waits are one exchange if the work between them is at most this share of the step. The first share for which all
# ranks agree in their stages counts.
_JOINING_SHARES = (0.005, 0.05, math.inf)
_WAITS_FOR_ALL = re.compile(r"waitall|waitsome|testall|neighbor", re.IGNORECASE)


class Ending(enum.IntEnum):
    """What ends a stage. Collectives are told apart by how their cost grows with the ranks."""

    NOTHING = 0
    EXCHANGE = enum.auto()
    TREE = enum.auto()  # As much data on any number of ranks, as in a reduction, a broadcast or a barrier.
    GATHER = enum.auto()  # A piece from or for each rank, as in a gather or a scatter.
    ALL_TO_ALL = enum.auto()


@dataclasses.dataclass(slots=True)
class _Stage:
    """One rank's part in a stage. All waiting for other ranks is taken out of the times."""

    ending: float = Ending.NOTHING
    compute_s: float = 0.0
    python_s: float = 0.0
    overlapped_compute_s: float = 0.0  # These two lie between the last send and the wait.
    overlapped_python_s: float = 0.0
    programs: float = 0.0
    pack_s: float = 0.0
    post_s: float = 0.0
    wait_s: float = 0.0
    may_be_hidden: float = False  # The messages had time to travel before the wait began.
    rounds: float = 0.0  # How often the rank sent and then waited for a message.
    takes_turns: float = False  # It has a round for each neighbour.
    messages: float = 0.0  # These three count what it received.
    within_bytes: float = 0.0
    between_bytes: float = 0.0
    crosses_nodes: float = False
    is_partial: float = False  # The collective is of some ranks only.


_FIELDS = tuple(field.name for field in dataclasses.fields(_Stage))
STAGE: Final = np.dtype([(name, "f8") for name in _FIELDS])


@dataclasses.dataclass(frozen=True, eq=False)
class Stages:
    """`steps` has a table with the axes (stage, rank) for each step in which the ranks agree.

    `pair_bytes` has what two ranks that often talk send each other, by the lower and the higher rank.
    `unknown_s` is a rank's time in each step that no cause can be told for.
    """

    steps: list[trace.Table]
    left_out: int
    nodes: trace.Indices
    pair_bytes: dict[tuple[int, int], float]
    unknown_s: float

    @property
    def ranks(self) -> int:
        """Count the ranks."""
        return len(self.nodes)

    @property
    def table(self) -> trace.Table:
        """Return the stages of all steps, with the axes (stage, rank)."""
        return np.concatenate(self.steps)

    def by_step(self, *columns: str) -> samples.Times:
        """Add some columns up over each step's stages. The axes are (step, rank)."""
        return np.array([sum(step[column].sum(axis=0) for column in columns) for step in self.steps])


def of(traces: Iterator[trace.Trace]) -> Stages:
    """Cut the steps of some traces into stages."""
    steps: list[trace.Table | None] = []
    pair_bytes, pair_counts = collections.Counter[tuple[int, int]](), collections.Counter[tuple[int, int]]()
    unknown_s = 0.0
    for measured in traces:
        layout = measured.layout
        nodes = layout.tracks["node"]
        steps += _steps(measured)
        unknown_s += (measured.end_s - measured.start_s)[0, layout.events_of_kind(Kind.UNKNOWN)].sum()
        ends = np.sort([layout.cell_tracks[layout.messages[end]] for end in ("send_posted", "receive_completed")], 0)
        for low, high, size_bytes in zip(*ends.tolist(), layout.messages["size_bytes"].tolist(), strict=True):
            pair_bytes[low, high] += size_bytes
            pair_counts[low, high] += 1
    # A message now and then, as for output, makes no neighbour.
    fewest = max(pair_counts.values(), default=0) / 8
    return Stages(
        steps=[step for step in steps if step is not None],
        left_out=sum(step is None for step in steps),
        nodes=nodes,
        pair_bytes={pair: pair_bytes[pair] for pair, count in pair_counts.items() if count >= fewest},
        unknown_s=unknown_s / len(steps) / len(nodes),
    )


class _Event(NamedTuple):
    """An event with its cost, and with what it does to messages and collectives."""

    kind: int
    cost_s: float
    sends: bool
    messages: float
    within_bytes: float
    between_bytes: float
    crosses_nodes: bool
    waits_for_all: bool
    ending: int
    is_partial: bool


def _steps(measured: trace.Trace) -> Iterator[trace.Table | None]:
    """Yield each step's stages, or None if the ranks disagree in them."""
    layout = measured.layout
    listed = _events(measured)
    places = layout.events["track"].astype(np.int64) * layout.steps_per_cycle + layout.events["step"]
    firsts = np.searchsorted(places, np.arange(layout.ranks * layout.steps_per_cycle + 1)).tolist()
    for step, times in enumerate(measured.steps):
        step_s = np.mean(times["end_s"] - times["start_s"])
        own_places = range(step, len(firsts) - 1, layout.steps_per_cycle)
        by_rank = [listed[firsts[place] : firsts[place + 1]] for place in own_places]
        for share in _JOINING_SHARES:
            stages = [_Cutter(share * step_s).stages(own) for own in by_rank]
            if len({tuple(stage.ending for stage in own) for own in stages}) == 1:
                rows = [[tuple(getattr(stage, name) for name in _FIELDS) for stage in own] for own in stages]
                yield np.array(rows, STAGE).T
                break
        else:
            yield None


def _events(measured: trace.Trace) -> list[_Event]:
    """Describe each event. Among recorded calls, an event is one cell."""
    layout, schedule = measured.layout, costs.schedule_of(measured)
    messages, members, count = layout.messages, layout.members, layout.cell_count
    has_cost = ~schedule.of_kind(Kind.MARK)
    nodes = layout.tracks["node"][layout.cell_tracks]
    receives = messages["receive_completed"]
    crosses = nodes[messages["send_posted"]] != nodes[receives]
    names = layout.events["origin"]

    endings, is_partial = np.full(count, Ending.TREE), np.zeros(count, bool)
    endings[members["completing"]] = np.array([_ending(name) for name in layout.names])[names[members["entering"]]]
    is_partial[members["completing"]] = np.bincount(members["collective"])[members["collective"]] < layout.ranks
    columns = (
        layout.events["kind"],
        trace.summed(schedule.cells(has_cost), schedule.costs_s(has_cost)[0], count),
        np.isin(np.arange(count), np.concatenate([messages["send_posted"], members["entering"]])),
        np.bincount(receives, minlength=count),
        trace.summed(receives[~crosses], messages["size_bytes"][~crosses], count),
        trace.summed(receives[crosses], messages["size_bytes"][crosses], count),
        np.bincount(receives[crosses], minlength=count) > 0,
        np.array([bool(_WAITS_FOR_ALL.search(name.split(" ")[0])) for name in layout.names])[names],
        endings,
        is_partial,
    )
    return [_Event(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def _ending(call_name: str) -> Ending:
    function = call_name.split(" ")[0].lower()
    if "alltoall" in function:
        return Ending.ALL_TO_ALL
    return Ending.GATHER if "gather" in function or "scatter" in function else Ending.TREE


class _Cutter:
    """Cuts one rank's step into stages. Work between the waits of one exchange goes to the next stage."""

    def __init__(self, joining_s: float) -> None:
        self._joining_s = joining_s
        self._done: list[_Stage] = []
        self._next = _Stage()
        self._since_wait_s = 0.0
        self._has_sent = False

    def stages(self, own: list[_Event]) -> list[_Stage]:
        for event in own:
            if event.sends:
                self._end_overlap()
                self._has_sent = True
            if event.kind in trace.WAITS:
                self._wait(event)
            else:
                self._work(event)
        self._end_overlap()
        return [*self._done, self._next]

    def _work(self, event: _Event) -> None:
        stage = self._next
        self._since_wait_s += event.cost_s
        if event.kind in trace.COMPUTE:
            stage.overlapped_compute_s += event.cost_s
            stage.programs += event.cost_s >= events.SHORTEST_PROGRAM_S
        elif event.kind in trace.PYTHON:
            stage.overlapped_python_s += event.cost_s
        elif event.kind in trace.PACKING:
            stage.pack_s += event.cost_s
        else:
            stage.post_s += event.cost_s

    def _end_overlap(self) -> None:
        """All work so far came before a send, and so hides no message."""
        stage = self._next
        stage.compute_s += stage.overlapped_compute_s
        stage.python_s += stage.overlapped_python_s
        stage.overlapped_compute_s = stage.overlapped_python_s = 0.0

    def _wait(self, event: _Event) -> None:
        ending = Ending.EXCHANGE if event.kind == Kind.WAIT else event.ending
        follows_exchange = bool(self._done) and self._done[-1].ending == ending == Ending.EXCHANGE
        if not (follows_exchange and self._since_wait_s <= self._joining_s):
            self._begin_stage(ending, event)
        stage = self._done[-1]
        stage.wait_s += event.cost_s
        self._since_wait_s = 0.0
        if event.messages and (self._has_sent or not stage.rounds):
            stage.rounds += 1
        stage.messages += event.messages
        stage.within_bytes += event.within_bytes
        stage.between_bytes += event.between_bytes
        stage.crosses_nodes = stage.crosses_nodes or event.crosses_nodes
        stage.takes_turns = stage.takes_turns and stage.messages == stage.rounds and not event.waits_for_all
        if event.messages or ending != Ending.EXCHANGE:
            self._has_sent = False

    def _begin_stage(self, ending: int, event: _Event) -> None:
        stage = self._next
        if not self._has_sent:
            self._end_overlap()
        overlapped_s = stage.overlapped_compute_s + stage.overlapped_python_s
        stage.may_be_hidden = overlapped_s > max(event.cost_s, events.SHORTEST_PROGRAM_S)
        stage.ending, stage.is_partial, stage.takes_turns = ending, event.is_partial, True
        self._done.append(stage)
        self._next = _Stage()
