"""The recording of one process. It makes regions and exchange points, counts steps, and cuts them into blocks."""

import array
import gc
import logging
import time
import typing
from collections.abc import Iterable, Mapping
from typing import Final

from haloperf.calls import facts
from haloperf.errors import InputError
from haloperf.recording import blocks, exchange_points, forwarding, regions, state
from haloperf.recording.regions import Mark
from haloperf.results import environment, run
from haloperf.system import launcher, pauses

WRONG_RESULTS: Final = "skips halo exchanges, so the model's results are wrong by design"

_log = logging.getLogger(__name__)


class Recorder:
    """Collects the marks of a running program, and keeps a sample of its blocks until they are stored."""

    def __init__(self, mode: str) -> None:
        if mode not in (*run.MODES, "all"):
            raise InputError(f"{environment.MODE} takes {', '.join(run.MODES[::-1])}, all or off, and got {mode!r}.")
        self.state = state.ProgramState(typing.cast(state.RequestedMode, mode))
        self.points: dict[str, exchange_points.ExchangePoint] = {}
        self.libraries: list[str] = []  # The packages whose versions are stored with the run.
        self.owned_cells = 0  # It stays 0 if the program does not tell its size.
        self._modes = run.MODES if mode == "all" else (self.state.mode,)
        self._kernel_times_s: list[tuple[float, float]] = []  # The start and duration of the block's device regions.
        self._meetings_s: list[float] = []
        self._core_wait = pauses.CoreWait()
        self._total_stalled_s = 0.0
        self._total_gc_s = 0.0
        gc.callbacks.append(self._time_collection)
        self.reset()
        if mode != "real" and launcher.task_number() == 0:
            _log.warning("haloperf: warning: %s=%s %s.", environment.MODE, mode, WRONG_RESULTS)

    def reset(self) -> None:
        """Forget all steps, so that the next step mark begins a new warm-up."""
        self.kept = blocks.KeptBlocks(blocks_per_round=len(self._modes))
        self.finished_steps = -1  # The first step mark finishes no step.
        self.stray_pops = 0
        self.overflowed = False
        self.started = time.time()
        self._block_number = blocks.WARMUP_BLOCK
        self.state.mode = blocks.mode_of(self._block_number, self._modes)

    @property
    def meets_only_to_store(self) -> bool:
        """Tell whether the ranks must be left to run freely, because their MPI calls are being recorded in one mode."""
        return self.state.forwarder is not None and len(self._modes) == 1

    @property
    def uses_gt4py_metrics(self) -> bool:
        """Tell whether GT4Py's metrics time the kernels."""
        return "gt4py" in self.libraries

    def region(self, name: str, *, device: bool) -> regions.Region:
        """Make a region. With `device`, CUDA events time its kernels."""
        region = regions.timed(name, self.state.note)
        if device:
            # The GPU is looked up late, because a decorator is made at import, before the program has chosen one.
            use_gpu = self.state.use_gpu
            region = regions.Around(region, lambda: use_gpu().begin(), lambda: use_gpu().end())
        return self.state.annotator.around(region, name)

    def point(self, name: str, neighbours: Mapping[int, int] | Iterable[int] | None) -> exchange_points.ExchangePoint:
        """Return the exchange point of this name, and make it if it is new."""
        halo = exchange_points.halo_of(name, neighbours)
        if name not in self.points:
            self.points[name] = exchange_points.ExchangePoint(self.state, name, halo)
        if self.points[name].halo != halo:
            raise InputError(f"Two exchanges with different neighbours are both named {name!r}. Give each a name.")
        return self.points[name]

    def mark_step(self) -> None:
        """End one step and begin the next. Collective.

        Within a block this only leaves marks. All other work is done between blocks, and so falls into no step.
        """
        program = self.state
        program.note((regions.FINAL_SYNC, time.perf_counter()))
        if program.gpu:
            program.gpu.synchronize()
        now_s = time.perf_counter()
        self.finished_steps += 1
        if program.forwarder:
            self._forward_step_mark(program.forwarder)
        if self.finished_steps > 0 and (self.finished_steps - blocks.WARMUP_STEPS) % blocks.BLOCK_STEPS != 0:
            self._note_step(now_s)
            return
        self._total_stalled_s = self._core_wait.total_s()
        self._note_step(now_s)
        self.end_block()
        self._begin_block()

    def _forward_step_mark(self, forwarder: forwarding.Forwarder) -> None:
        """Where the mode may change, the ranks meet. That time belongs to no step."""
        is_between_blocks = (self.finished_steps - blocks.WARMUP_STEPS) % blocks.BLOCK_STEPS == 0
        if len(self._modes) > 1 and (is_between_blocks or self.finished_steps == 0):
            forwarder.mark(facts.Mark.PAUSE)
        else:
            forwarder.mark(facts.Mark.STEP, self.state.mode)

    def end_block(self) -> None:
        """Keep the current block if it belongs to the sample. Calling this again replaces it by a longer one."""
        if self.state.gpu:
            starts_s, durations_s = self.state.gpu.take()
            self._kernel_times_s.extend(zip(starts_s, durations_s, strict=True))
        if self.finished_steps < 1 or not self.kept.wants(self._block_number):
            return
        if len(self.state.journal) == self.state.journal.maxlen:
            self.overflowed = True
            return
        self.kept.add(self._block_number, self._current_block())

    def _current_block(self) -> blocks.Block:
        """Copy the journal, and fill in the times of its device regions."""
        entries = list(self.state.journal)
        marks = typing.cast(list[Mark], entries[::2])
        values = array.array("d", typing.cast(list[float], entries[1::2]))
        kernel_indices = (index for index, mark in enumerate(marks) if mark is regions.KERNEL_START)
        for index, (start_s, duration_s) in zip(kernel_indices, self._kernel_times_s, strict=False):
            values[index] = start_s
            values[index + 1] = duration_s
        return blocks.Block(self.state.mode, tuple(marks), values, self._meetings_s)

    def _begin_block(self) -> None:
        self._block_number = (self.finished_steps - blocks.WARMUP_STEPS) // blocks.BLOCK_STEPS
        self.state.mode = blocks.mode_of(self._block_number, self._modes)
        self.kept.advance_to(self._block_number)
        forwarder = self.state.forwarder
        if blocks.needs_meeting(self._block_number, self._modes) and not self.meets_only_to_store:
            self._meetings_s = self.state.peers.timed_meetings(f"step mark {self.finished_steps + 1}")
        if forwarder and len(self._modes) > 1:
            forwarder.mark(facts.Mark.STEP, self.state.mode)
        self.state.journal.clear()
        self._kernel_times_s.clear()
        self._total_stalled_s = self._core_wait.total_s()
        self._note_step(time.perf_counter())

    def _note_step(self, now_s: float) -> None:
        self.state.note((regions.GC, self._total_gc_s, regions.STALLED, self._total_stalled_s, regions.STEP, now_s))

    def _time_collection(self, phase: str, info: object) -> None:
        """Subtracting each start and adding each end leaves the sum of the durations."""
        if phase == "start":
            self._total_gc_s -= time.perf_counter()
        else:
            self._total_gc_s += time.perf_counter()
