"""The watchdog ends a job that has stopped moving, and says where. It adds no code to the timed loop.

It makes no MPI call. One from its thread would need MPI_THREAD_MULTIPLE, which puts locks into every timed call.
"""

import contextlib
import faulthandler
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import NamedTuple

from haloperf.replay import timed_loop
from haloperf.results import run
from haloperf.system import launcher

_STDERR = 2
_LOOKS_PER_LIMIT = 4  # A look takes the GIL from the timed loop for some microseconds.
_TIME_TO_REPORT_S = 1.0  # For the other stuck ranks, before the job is ended.
# Ranks start at different times, and load their libraries from a shared disk.
_SET_UP_LIMITS = 4
_LEAST_SET_UP_S = 8.0
_WORK_SET_UP_LIMITS = 15  # Generating the finest grids takes many minutes.
_LEAST_WORK_CPU_S = 0.005  # A rank that uses less is blocked.


class _Stage(NamedTuple):
    """What a rank is doing, and how long it may do so without progress.

    With `blocked_limit_s`, the rank may also not go that long without using its CPU.
    """

    name: str
    limit_s: float
    blocked_limit_s: float | None = None


class Watchdog:
    """A thread that reads the main thread's progress from its stack. Entering a stage counts as progress."""

    def __init__(self, limit_s: float) -> None:
        """`limit_s` holds for each event of a step, and the set-up gets multiples of it. 0 watches nothing."""
        self.rank = launcher.task_number()  # Until MPI has said which it is.
        self._limit_s = limit_s
        self._set_up_limit_s = max(_SET_UP_LIMITS * limit_s, _LEAST_SET_UP_S)
        self._events: Sequence[run.Event] = ()
        self._senders: Mapping[str, Sequence[int]] = {}
        self._stage = _Stage("the start of MPI", self._set_up_limit_s)
        self._stages_entered = 0
        self._timer_lock = threading.Lock()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, args=[threading.get_ident()], daemon=True)

    def follow(self, events: Sequence[run.Event], senders: Mapping[str, Sequence[int]]) -> None:
        """Learn the step. `senders` lists the ranks that this one receives from in each exchange."""
        self._events = events
        self._senders = senders

    def enter(self, name: str) -> None:
        """Begin a stage of the checks or of the timing."""
        self._enter(_Stage(name, self._limit_s))

    def enter_set_up(self, name: str) -> None:
        """Begin a short stage of the set-up."""
        self._enter(_Stage(name, self._set_up_limit_s))

    def enter_long_work(self, name: str) -> None:
        """Begin a stage in which some rank may work for long, while the others poll."""
        self._enter(_Stage(name, _WORK_SET_UP_LIMITS * self._set_up_limit_s, self._set_up_limit_s))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the thread that made this watchdog, until the body ends or calls `stop`."""
        if self._limit_s:
            self._restart_timer()
            self._thread.start()
        try:
            yield
        finally:
            self.stop()

    def stop(self) -> None:
        """End the watch."""
        if self._thread.is_alive():
            self._ended.set()
            self._thread.join()
            faulthandler.cancel_dump_traceback_later()

    def _enter(self, stage: _Stage) -> None:
        limit_changes = stage.limit_s != self._stage.limit_s
        self._stage = stage
        self._stages_entered += 1
        if limit_changes and self._thread.is_alive():
            self._restart_timer()

    def _restart_timer(self) -> None:
        """A call that holds the GIL, as GHEX's do, stops the watching thread too. This timer needs no GIL."""
        with self._timer_lock:
            limit_s = self._stage.limit_s + self._limit_s + _TIME_TO_REPORT_S
            faulthandler.dump_traceback_later(limit_s, file=_STDERR, exit=True)

    def _watch(self, thread_id: int) -> None:
        last_progress = None
        last_cpu_s = 0.0
        moved_at = worked_at = time.monotonic()
        while not self._ended.wait(self._limit_s / _LOOKS_PER_LIMIT):
            self._restart_timer()
            stage, now = self._stage, time.monotonic()
            events_done = self._events_done(sys._current_frames().get(thread_id))
            progress = (self._stages_entered, events_done)
            if progress != last_progress:
                last_progress = progress
                moved_at = worked_at = now
            cpu_s = time.process_time() - time.thread_time()
            if cpu_s - last_cpu_s >= _LEAST_WORK_CPU_S:
                last_cpu_s = cpu_s
                worked_at = now

            if now - moved_at >= stage.limit_s:
                self._end_job(stage.limit_s, self._place(stage, events_done))
            if stage.blocked_limit_s and now - worked_at >= stage.blocked_limit_s:
                self._end_job(stage.blocked_limit_s, f"{stage.name}, without using its CPU")

    def _events_done(self, frame: FrameType | None) -> int | None:
        """Count the events that the current block has finished. Return None if no block is being timed."""
        while frame and frame.f_code is not timed_loop.record.__code__:
            frame = frame.f_back
        variables = frame.f_locals if frame else {}
        # The links are timed by the same loop, with a script of their own.
        if "marks" not in variables or len(variables["script"]) != len(self._events):
            return None
        return len(variables["marks"]) - 1

    def _place(self, stage: _Stage, events_done: int | None) -> str:
        if events_done is None:
            return stage.name
        return f"{self._describe(self._events[events_done % len(self._events)])} ({stage.name})"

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

    def _end_job(self, limit_s: float, place: str) -> None:
        text = f"rank {self.rank} is stuck: over {limit_s:g} s in {place}."
        if self.rank == 0:
            text += " A rank that says nothing is stopped or dead. If the job is only slow, raise --watchdog."
        sys.stderr.write(f"haloperf: error: {text}\n")
        sys.stderr.flush()
        time.sleep(self._limit_s / _LOOKS_PER_LIMIT + _TIME_TO_REPORT_S)
        launcher.abandon_launch()
