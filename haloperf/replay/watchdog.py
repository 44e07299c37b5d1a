"""The watchdog ends a job that has stopped moving, and says where. It adds no code to the timed loop."""

import contextlib
import faulthandler
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType

from mpi4py import MPI

from haloperf.replay import timed_loop
from haloperf.results import run

_LOOKS_PER_LIMIT = 4  # A look takes the GIL from the timed loop for some microseconds.
_TIME_TO_REPORT_S = 1.0  # For the other stuck ranks, before the job is ended.


class Watchdog:
    """A thread that reads the main thread's progress from its stack."""

    def __init__(
        self, comm: MPI.Comm, limit_s: float, events: Sequence[run.Event], senders: Mapping[str, Sequence[int]]
    ) -> None:
        """`senders` lists the ranks that this one receives from in each exchange. A limit of 0 watches nothing."""
        self._comm = comm
        self._rank = comm.rank  # The thread must not call MPI, except to abort.
        self._limit_s = limit_s
        self._events = events
        self._senders = senders
        self._stage = ""
        self._stages_entered = 0
        self._ended = threading.Event()

    def enter(self, stage: str) -> None:
        """Name the stage that the rank begins. This counts as progress."""
        self._stage = stage
        self._stages_entered += 1

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the calling thread."""
        thread = threading.Thread(target=self._watch, args=[threading.get_ident()], daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            thread.join()

    def _watch(self, thread_id: int) -> None:
        if not self._limit_s:
            return
        last_progress = None
        moved_at = time.monotonic()
        while True:
            # A call that holds the GIL, as GHEX's do, stops this thread too. This timer needs no GIL.
            faulthandler.dump_traceback_later(2 * self._limit_s + _TIME_TO_REPORT_S, exit=True)
            if self._ended.wait(self._limit_s / _LOOKS_PER_LIMIT):
                faulthandler.cancel_dump_traceback_later()
                return
            events_done = self._events_done(sys._current_frames().get(thread_id))
            progress = (self._stages_entered, events_done)
            if progress != last_progress:
                last_progress = progress
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at >= self._limit_s:
                self._abort(events_done)

    def _events_done(self, frame: FrameType | None) -> int | None:
        """Count the events that the current block has finished. Return None if no block is being timed."""
        while frame and frame.f_code is not timed_loop.record.__code__:
            frame = frame.f_back
        variables = frame.f_locals if frame else {}
        # The links are timed by the same loop, with a script of their own.
        if "marks" not in variables or len(variables["script"]) != len(self._events):
            return None
        return len(variables["marks"]) - 1

    def _describe(self, event: run.Event) -> str:
        if event.kind == "allreduce":
            return f"allreduce {event.name}, which needs all ranks"
        if not event.exchange:
            return f"{event.kind} {event.name}"
        if event.name not in self._senders:
            return f"the sync before allreduce {event.name}"
        phase = f"the {event.kind} of exchange {event.name}"
        if event.kind != "wait":
            return phase
        senders = self._senders[event.name]
        noun = "ranks" if len(senders) > 1 else "rank"
        return f"{phase}, receiving from {noun} {', '.join(map(str, senders))}"

    def _abort(self, events_done: int | None) -> None:
        place = self._stage
        if events_done is not None:
            event = self._events[events_done % len(self._events)]
            place = f"{self._describe(event)} ({self._stage})"
        text = f"rank {self._rank} is stuck: over {self._limit_s:g} s in {place}."
        if self._rank == 0:
            text += " A rank that says nothing is stopped or dead. If the job is only slow, raise --watchdog."
        sys.stderr.write(f"haloperf: error: {text}\n")
        sys.stderr.flush()
        time.sleep(self._limit_s / _LOOKS_PER_LIMIT + _TIME_TO_REPORT_S)
        self._comm.Abort(1)
