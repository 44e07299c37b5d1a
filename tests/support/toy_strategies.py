"""Hypothesis strategies for the programs of `toy_mpi`.

A program is drawn as one list of actions for all ranks. No action waits for a later one, so no program can hang.
"""

from hypothesis import strategies

from haloperf.results.trace import Kind, Operation
from tests.support import toy_mpi, toy_traces
from tests.support.toy_mpi import Call, Collective, Message

_COSTS_US = strategies.sampled_from([0, 2, 4, 10, 30])
_SIZES_BYTES = strategies.sampled_from([0, 100, 700, 1500])


@strategies.composite
def jobs(draw, *, certain=False):
    """Draw a job. In a `certain` one, the trace shows all that each call would wait for if the costs were others.

    It then has no sends that may wait for their receivers, no collectives with a root, and one latency for all.
    """
    ranks = draw(strategies.integers(2, 5))
    latency_us = draw(_COSTS_US)
    program = toy_mpi.Program(
        nodes=draw(strategies.lists(strategies.integers(0, 1), min_size=ranks, max_size=ranks)),
        calls=[],
        latency_us=(latency_us, latency_us if certain else draw(_COSTS_US)),
    )
    writer = _Writer(draw, program, certain)
    for step in range(draw(strategies.integers(1, 3))):
        writer.write_step(step)
    writer.finish()
    if draw(strategies.booleans()):  # As if read from one file for each rank.
        program.calls.sort(key=lambda call: call.rank)
    one_or_two = strategies.integers(1, 2)
    return toy_traces.Job(
        program, draw(one_or_two), draw(one_or_two), draw(one_or_two), noise=draw(strategies.integers(1, 5))
    )


class _Writer:
    def __init__(self, draw, program, certain):
        self.draw = draw
        self.program = program
        self.certain = certain
        self.step = 0
        self.unfinished = []  # Lists of calls that complete what was started earlier.

    def write_step(self, step):
        self.step = step
        actions = [
            self.work,
            self.launch,
            self.launch,
            self.sync,
            self.send,
            self.exchange,
            self.collective,
            self.complete,
        ]
        for number in self.draw(strategies.lists(strategies.integers(0, len(actions) - 1), min_size=2, max_size=9)):
            actions[number]()

    def finish(self):
        while self.unfinished:
            self.complete()
        self.add(*(self.call(rank, Kind.HOST) for rank in range(len(self.program.nodes))))

    def call(self, rank, kind, **fields):
        return Call(rank, kind, cost_us=self.draw(_COSTS_US), name=self.draw(strategies.sampled_from("abc")), **fields)

    def add(self, *calls):
        for call in calls:
            call.step = self.step
        self.program.calls += calls

    def some_ranks(self, least=1, most=None):
        ranks = strategies.integers(0, len(self.program.nodes) - 1)
        return self.draw(strategies.lists(ranks, min_size=least, max_size=most, unique=True))

    def some_kernels(self, rank):
        kernels = [call for call in self.program.calls if call.rank == rank and call.stream is not None]
        return self.draw(strategies.lists(strategies.sampled_from(kernels), max_size=2, unique=True)) if kernels else []

    def work(self):
        for rank in self.some_ranks():
            self.add(self.call(rank, self.draw(strategies.sampled_from([Kind.PROGRAM, Kind.HOST]))))

    def launch(self):
        """Launch a kernel on one of three streams. It may wait for kernels on the others."""
        for rank in self.some_ranks():
            stream = self.draw(strategies.integers(0, 2))
            others = [kernel for kernel in self.some_kernels(rank) if kernel.stream != stream]
            launch = self.call(rank, Kind.LAUNCH)
            self.add(launch, self.call(rank, Kind.PROGRAM, stream=stream, launched_by=launch, synced_with=others))

    def sync(self):
        for rank in self.some_ranks():
            self.add(self.call(rank, Kind.SYNC, synced_with=self.some_kernels(rank)))

    def message(self, sending, receiving):
        """Send from one rank's posting and completing call to another's. The receiver pays for the bytes."""
        size_bytes = self.draw(_SIZES_BYTES)
        receiving[1].cost_us += size_bytes // 100 * toy_mpi.US_PER_100_BYTES
        self.program.messages.append(
            Message(
                send_posted=sending[0],
                send_completed=None if self.certain else sending[1],
                receive_posted=receiving[0],
                receive_completed=receiving[1],
                size_bytes=size_bytes,
                needs_receiver=not self.certain and self.draw(strategies.booleans()),
            )
        )

    def send(self):
        """Send and receive with blocking calls, perhaps in both directions at once."""
        first, second = (self.call(rank, Kind.WAIT) for rank in self.some_ranks(2, 2))
        self.message((first, first), (second, second))
        if self.draw(strategies.booleans()):
            self.message((second, second), (first, first))
        self.add(first, second)

    def exchange(self):
        """Post messages among some ranks, each of which has neighbours of its own."""
        ends = {rank: self.started(rank, Kind.WAIT) for rank in self.some_ranks(2)}
        for receiver in ends:
            for sender in self.some_ranks(0):
                if sender in ends and sender != receiver:
                    self.message(ends[sender], ends[receiver])
        self.add(*(post for post, _ in ends.values()))
        self.unfinished.append([wait for _, wait in ends.values()])

    def started(self, rank, completing_kind):
        post = self.call(rank, Kind.POST, synced_with=self.some_kernels(rank))
        return post, self.call(rank, completing_kind)

    def collective(self):
        """Call a collective on a communicator of some ranks, blocking or not."""
        operation = Operation.ALL_TO_ALL if self.certain else self.draw(strategies.sampled_from(Operation))
        if self.draw(strategies.booleans()):
            calls = [self.call(rank, Kind.COLLECTIVE) for rank in self.some_ranks()]
            members = [(call, call) for call in calls]
        else:
            members = [self.started(rank, Kind.COLLECTIVE) for rank in self.some_ranks()]
            self.unfinished.append([wait for _, wait in members])
        self.add(*(entering for entering, _ in members))
        self.program.collectives.append(Collective(members, operation))

    def complete(self):
        if self.unfinished:
            self.add(*self.unfinished.pop(self.draw(strategies.integers(0, len(self.unfinished) - 1))))
