"""A fake clock for a whole process, so that a real job on real ranks measures exact times on any machine.

Each rank's clock moves only when it is read or when the rank sleeps. A rank that waits for another moves its clock
on to the moment at which the other was ready, so messages take no time. Call one of the `for_` functions before
anything imports haloperf's timed code, which keeps `time.perf_counter` from then on.
"""

import time

TICK_S = 1e-6
REPLAY = "from tests.support import fake_time\nclock = fake_time.for_replay()\n"  # A patch for `launching.haloperf`.


class Clock:
    """Stands for `time.perf_counter`. Each reading takes `tick_s`, so that a loop that waits for a moment ends."""

    def __init__(self, tick_s):
        self.now_s = 0.0
        self.tick_s = tick_s
        self.ahead_s = 0.0  # How far this rank's readings are ahead of the true time.

    def read(self):
        self.now_s += self.tick_s
        return self.now_s + self.ahead_s

    def sleep(self, duration_s):
        self.now_s += duration_s

    def wait_for_all(self, comm):
        """Move on to the time of the last rank. Collective."""
        self.now_s = max(comm.allgather(self.now_s))


def for_one_process(tick_s=TICK_S):
    """Replace the clock, and hide how long the process really waits for its core."""
    clock = Clock(tick_s)
    time.perf_counter = clock.read

    from haloperf.system import pauses

    pauses.CoreWait.total_s = lambda self: 0.0
    return clock


def for_recording(comm):
    """Replace the clock of a program that records itself. The ranks' clocks disagree, as on different nodes."""
    clock = for_one_process(tick_s=0.0)
    clock.ahead_s = 1000.0 * comm.rank

    from haloperf.recording import other_ranks

    _follow(other_ranks.Peers, "meet", lambda: clock.wait_for_all(comm))
    _follow(other_ranks.Peers, "wait", lambda: clock.wait_for_all(comm))
    return clock


def for_replay():
    """Replace the clock of a replay whose transport is p2p."""
    clock = for_one_process()

    from haloperf.system import launcher

    launcher.load_mpi("funneled")

    from mpi4py import MPI

    from haloperf.replay.exchange import requests

    side_channel = MPI.COMM_WORLD.Dup()

    class World(MPI.Intracomm):
        """Its duplicates are of this class too."""

        def Barrier(self):
            clock.wait_for_all(self)

        def Allreduce(self, *arguments, **options):
            super().Allreduce(*arguments, **options)
            clock.wait_for_all(self)

    class Transfer(requests.PersistentTransfer):
        """Tells each receiver when its message was posted."""

        def __init__(self, comm, tag, send, receive, arrived=None):
            super().__init__(comm, tag, send, receive, arrived)
            self.tag = tag
            self.receivers = list(send)
            self.senders = list(receive)

        def post(self):
            super().post()
            self.stamps = [side_channel.isend(clock.now_s, rank, self.tag) for rank in self.receivers]

        def wait(self):
            super().wait()
            for rank in self.senders:
                clock.now_s = max(clock.now_s, side_channel.recv(source=rank, tag=self.tag))
            MPI.Request.waitall(self.stamps)

    MPI.COMM_WORLD = World(MPI.COMM_WORLD)
    requests.PersistentTransfer = Transfer
    return clock


def _follow(owner, name, action):
    """Make a method call `action` after its own work."""
    method = getattr(owner, name)

    def followed(*arguments, **options):
        method(*arguments, **options)
        action()

    setattr(owner, name, followed)
