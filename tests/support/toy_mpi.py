"""Small MPI programs, and a slow and obvious simulation of them that shares no code with the product's.

The clock ticks in whole microseconds. At each tick, every host thread and stream does all that it can.
"""

import collections
import dataclasses
import math

from haloperf.results.trace import Kind, Operation

US_PER_100_BYTES = 2


@dataclasses.dataclass(eq=False)
class Call:
    """One event of a rank's host thread, or of one of its streams. It starts its cost when it has all it waits for."""

    rank: int
    kind: Kind
    step: int = 0
    cost_us: int = 0
    stream: int | None = None
    name: str = "call"
    launched_by: "Call | None" = None
    synced_with: list["Call"] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Message:
    """A send that `needs_receiver` blocks until the receive is posted. Any other is buffered."""

    send_posted: Call
    receive_posted: Call
    receive_completed: Call
    send_completed: Call | None = None
    size_bytes: int = 0
    needs_receiver: bool = False


@dataclasses.dataclass
class Collective:
    """`members` holds each rank's entering and completing call. The first member is the root."""

    members: list[tuple[Call, Call]]
    operation: Operation = Operation.ALL_TO_ALL


@dataclasses.dataclass
class Program:
    """One cycle of steps. `nodes` has each rank's node, and `latency_us` is that within and between nodes."""

    nodes: list[int]
    calls: list[Call]
    messages: list[Message] = dataclasses.field(default_factory=list)
    collectives: list[Collective] = dataclasses.field(default_factory=list)
    latency_us: tuple[int, int] = (0, 0)

    def latency_among(self, *calls):
        return self.latency_us[len({self.nodes[call.rank] for call in calls}) > 1]


@dataclasses.dataclass
class Times:
    """Microseconds by (cycle, call). A call has `begun` once it no longer waits for its own rank's streams."""

    start: dict = dataclasses.field(default_factory=dict)
    begun: dict = dataclasses.field(default_factory=dict)
    end: dict = dataclasses.field(default_factory=dict)


def stated_cost(call, cycle):
    return call.cost_us


def simulate(program, cycles=1, cost_us=stated_cost):
    """Run some cycles of a program, from a moment at which all ranks start together."""
    return _Simulation(program, cycles, cost_us).run()


class _Simulation:
    def __init__(self, program, cycles, cost_us):
        self.program = program
        self.cycles = cycles
        self.cost_us = cost_us
        self.times = Times()
        self.now = 0

    def run(self):
        by_track = collections.defaultdict(list)
        for call in self.program.calls:
            by_track[call.rank, call.stream].append(call)
        tracks = [self.work_through(calls) for calls in by_track.values()]
        while len(self.times.end) < self.cycles * len(self.program.calls):
            progress = len(self.times.begun) + len(self.times.end)
            for track in tracks:
                next(track, None)
            if progress == len(self.times.begun) + len(self.times.end):
                self.now += 1
            assert self.now < 1_000_000, "the program hangs"
        return self.times

    def work_through(self, calls):
        """Do one track's calls in order, and yield whenever it has to wait."""
        times = self.times
        for cycle in range(self.cycles):
            for call in calls:
                if call.stream is None:
                    times.start[cycle, call] = self.now
                for earlier in filter(None, [call.launched_by, *call.synced_with]):
                    while (cycle, earlier) not in times.end:
                        yield
                times.start.setdefault((cycle, call), self.now)
                times.begun[cycle, call] = self.now

                for other, latency_us in list(self.awaited(cycle, call)):
                    while self.now < times.begun.get((cycle, other), math.inf) + latency_us:
                        yield
                done = self.now + self.cost_us(call, cycle)
                while self.now < done:
                    yield
                times.end[cycle, call] = self.now

    def awaited(self, cycle, call):
        """Yield the calls that must have begun before this one can end, each with how long before."""
        for message in self.program.messages:
            latency_us = self.program.latency_among(message.send_posted, message.receive_posted)
            if message.receive_completed is call:
                yield message.send_posted, latency_us
            receiver_is_late = (cycle, message.receive_posted) not in self.times.begun
            if message.send_completed is call and message.needs_receiver and receiver_is_late:
                yield message.receive_posted, latency_us

        for collective in self.program.collectives:
            entering = [entry for entry, _ in collective.members]
            latency_us = math.ceil(math.log2(len(entering))) * self.program.latency_among(*entering)
            for place, (_, completing) in enumerate(collective.members):
                if completing is call:
                    yield from ((entering[needed], latency_us) for needed in _needed(collective, place))


def _needed(collective, place):
    """Return the places of the members whose data one member needs."""
    everyone = range(len(collective.members))
    if collective.operation == Operation.ROOT_TO_ALL:
        return [0] if place else []
    if collective.operation == Operation.ALL_TO_ROOT:
        return [] if place else everyone
    return everyone


def step_ends_us(program, times, cycles=1):
    """Return when each rank's host thread ends each step, as a list by step and then by rank."""
    ends_us, latest_us = [], [0] * len(program.nodes)
    for cycle in range(cycles):
        for step in range(max(call.step for call in program.calls) + 1):
            for call in program.calls:
                if call.step == step and call.stream is None:
                    latest_us[call.rank] = times.end[cycle, call]
            ends_us.append(list(latest_us))
    return ends_us
