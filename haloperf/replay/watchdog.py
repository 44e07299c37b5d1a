"""Ends a job that has stopped moving, and says where. It costs the timed loop nothing."""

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

_LOOKS = 4  # In each limit. A look takes the GIL from the timed loop for some microseconds.
_OTHERS_SPEAK_S = 1.0


class Watchdog:
    """A thread that reads the main thread's progress from its stack."""

    def __init__(
        self, comm: MPI.Comm, limit_s: float, events: Sequence[run.Event], senders: Mapping[str, Sequence[int]]
    ) -> None:
        """`senders` lists this rank's by exchange. A limit of 0 watches nothing."""
        self._comm, self._rank, self._limit_s = comm, comm.rank, limit_s
        self._events, self._senders = events, senders
        self._stage, self._stages = "", 0
        self._ended = threading.Event()

    def enter(self, stage: str) -> None:
        """Count as progress, and name what follows."""
        self._stage, self._stages = stage, self._stages + 1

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

    def _watch(self, watched: int) -> None:
        before, since = None, time.monotonic()
        while self._limit_s:
            # A call that holds the GIL, as GHEX's do, stops this thread too. This timer needs no GIL.
            faulthandler.dump_traceback_later(2 * self._limit_s + _OTHERS_SPEAK_S, exit=True)
            if self._ended.wait(self._limit_s / _LOOKS):
                faulthandler.cancel_dump_traceback_later()
                return
            now = self._stages, self._events_done(sys._current_frames().get(watched))
            if now != before:
                before, since = now, time.monotonic()
            elif time.monotonic() - since >= self._limit_s:
                self._abort(now[1])

    def _events_done(self, frame: FrameType | None) -> int | None:
        while frame and frame.f_code is not timed_loop.record.__code__:
            frame = frame.f_back
        timing = frame.f_locals if frame else {}
        return len(timing["marks"]) - 1 if "marks" in timing and len(timing["script"]) == len(self._events) else None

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
        advice = " A rank that says nothing is stopped or dead. If the job is only slow, raise --watchdog."
        text = f"rank {self._rank} is stuck: over {self._limit_s:g} s in {place}.{advice * (self._rank == 0)}"
        sys.stderr.write(f"haloperf: error: {text}\n")
        sys.stderr.flush()
        time.sleep(self._limit_s / _LOOKS + _OTHERS_SPEAK_S)
        self._comm.Abort(1)
