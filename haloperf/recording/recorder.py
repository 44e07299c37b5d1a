"""The state of one process's recording: its mode, its marks, and the blocks of steps that it keeps."""

import array
import collections
import functools
import gc
import logging
import random
import time
import typing
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from haloperf.errors import InputError
from haloperf.recording import annotations, exchange_points, gpu, other_ranks, regions
from haloperf.recording.regions import Mark
from haloperf.results import environment, run
from haloperf.system import launcher, pauses

WARMUP_STEPS: Final = 2
BLOCK_STEPS: Final = 5
MOST_BLOCK_MARKS: Final = 200_000
MOST_KEPT_BLOCKS: Final = 200
_MOST_KEPT_MARKS = 1_000_000
WRONG_RESULTS: Final = "skips halo exchanges, so the model's results are wrong by design"
_GOLDEN = 0x9E3779B97F4A7C15
_END, _GC, _STALLED = Mark("sync"), Mark("gc"), Mark("stalled")

_log = logging.getLogger(__name__)


class Block(NamedTuple):
    """Consecutive steps in one mode, from one step mark to another. Ranks meet before it. Block -1 is the warm-up."""

    mode: run.Mode
    marks: tuple[Mark, ...]
    values: "array.array[float]"
    meetings_s: list[float]


class Recorder:
    """Keeps blocks from all over the run, so that memory is bounded however long the program runs."""

    def __init__(self, mode: str) -> None:
        if mode not in (*run.MODES, "all"):
            raise InputError(f"{environment.MODE} takes {', '.join(run.MODES[::-1])}, all or off, and got {mode!r}.")
        self.asked = typing.cast(run.Mode | typing.Literal["all"], mode)
        self._modes = run.MODES if self.asked == "all" else (self.asked,)
        self.mode: run.Mode = self._modes[-1]
        self.peers, self.annotator = other_ranks.Peers(), annotations.Annotator()
        self.gpu: gpu.Gpu | None = None
        self.points: dict[str, exchange_points.ExchangePoint] = {}
        self.libraries: list[str] = []  # Whose versions are stored. With gt4py, its metrics time the kernels.
        self.cells = 0  # That this rank owns, if known.
        self.in_exchange = False
        self._trace: collections.deque[Mark | float] = collections.deque(maxlen=2 * MOST_BLOCK_MARKS)
        self._kernels: list[tuple[float, float]] = []  # The start and the time of the block's device regions.
        self._meetings_s: list[float] = []
        self.note: regions.Note = self._trace.extend
        self._core_wait, self._gc_s, self._stalled_s = pauses.CoreWait(), 0.0, 0.0
        gc.callbacks.append(self._time_collection)
        self.reset()
        if mode != "real" and not launcher.task_number():
            _log.warning("haloperf: warning: %s=%s %s.", environment.MODE, mode, WRONG_RESULTS)

    def reset(self) -> None:
        """Forget all steps."""
        self.blocks: dict[int, Block] = {}
        self.steps, self.stray_pops, self.overflowed = -1, 0, False
        self.started = time.time()
        self.mode, self._number, self._stride = self._modes[-1], -1, 1

    def region(self, name: str, *, device: bool) -> regions.Region:
        """Make a region."""
        timed = regions.timed(name, self.note)
        if device:
            # A decorator is made at import, before the program has chosen its GPU.
            timed = regions.Around(timed, lambda: self.use_gpu().begin(), lambda: self.use_gpu().end())
        return self.annotator.around(timed, name)

    def point(self, name: str, neighbours: Mapping[int, int] | Iterable[int] | None) -> exchange_points.ExchangePoint:
        """Return an exchange point. Those of one name are one."""
        halo = exchange_points.halo_of(name, neighbours)
        if (known := self.points.setdefault(name, exchange_points.ExchangePoint(self, name, halo))).halo != halo:
            raise InputError(f"Two exchanges with different neighbours are both named {name!r}. Give each a name.")
        return known

    def use_gpu(self) -> gpu.Gpu:
        """From now on, exchanges and step marks wait for the GPU."""
        self.gpu = self.gpu or gpu.Gpu(self.note)
        return self.gpu

    def mark_step(self) -> None:
        """Within a block this only leaves marks. All other work falls between blocks, and so into no step."""
        self.note((_END, time.perf_counter()))
        if self.gpu:
            self.gpu.synchronize()
        now = time.perf_counter()
        self.steps += 1
        if self.steps and (self.steps - WARMUP_STEPS) % BLOCK_STEPS:
            return self._note_step(now)
        self._stalled_s = self._core_wait.total_s()
        self._note_step(now)
        self.end_block()
        self._number = (self.steps - WARMUP_STEPS) // BLOCK_STEPS
        if len(self._modes) > 1 and self.steps:
            round_number, place = divmod(self._number, len(self._modes))
            self.mode = _order(round_number)[place]
        # This must not depend on what a rank has recorded, or they would not meet alike.
        stride = 1 << (max(0, self._number) // MOST_KEPT_BLOCKS).bit_length()
        self._stride = max(self._stride, stride)
        if len(self._modes) > 1 or _is_chosen(self._number, stride):
            self._meetings_s = self.peers.timed_meetings(f"step mark {self.steps + 1}")
        self._trace.clear()
        self._kernels.clear()
        self._stalled_s = self._core_wait.total_s()
        return self._note_step(time.perf_counter())

    def end_block(self) -> None:
        """Keep the whole steps since the block began, if it is their turn."""
        self._kernels += zip(*self.gpu.take(), strict=True) if self.gpu else ()
        if self.steps < 1 or not self._is_kept(self._number):
            return
        if len(self._trace) == self._trace.maxlen:
            self.overflowed = True
            return
        entries = list(self._trace)
        marks, values = typing.cast(list[Mark], entries[::2]), array.array("d", typing.cast(list[float], entries[1::2]))
        places = (index for index, mark in enumerate(marks) if mark is regions.BEGAN)
        for index, (start_s, time_s) in zip(places, self._kernels, strict=False):
            values[index], values[index + 1] = start_s, time_s
        self.blocks[self._number] = Block(self.mode, tuple(marks), values, self._meetings_s)
        self.blocks = {number: block for number, block in self.blocks.items() if self._is_kept(number)}
        if sum(len(block.marks) for block in self.blocks.values()) > _MOST_KEPT_MARKS and self._has_rounds_to_spare():
            self._stride *= 2

    def _has_rounds_to_spare(self) -> bool:
        return len(self.blocks) > 2 * len(self._modes) + 1

    def _is_kept(self, number: int) -> bool:
        """Whole rounds are kept, so that all modes see the same times of the run."""
        return _is_chosen(number // len(self._modes), self._stride)

    def _note_step(self, now: float) -> None:
        self.note((_GC, self._gc_s, _STALLED, self._stalled_s, regions.STEP, now))

    def _time_collection(self, phase: str, info: object) -> None:
        self._gc_s += time.perf_counter() * (1 if phase == "stop" else -1)


@functools.lru_cache(maxsize=4 * MOST_KEPT_BLOCKS)
def _is_chosen(number: int, stride: int) -> bool:
    """Choose one of every `stride`, and among those that half the stride chose.

    A fixed place would miss work that recurs every so many steps. Multiples of the golden ratio have no period.
    """
    halvings = range(stride.bit_length() - 1)
    return number < 0 or all(number >> k & 1 == ((number >> k + 1) + k) * _GOLDEN >> 63 & 1 for k in halvings)


@functools.lru_cache(maxsize=1)
def _order(round_number: int) -> list[run.Mode]:
    """Shuffle alike on all ranks. A short program gets at least its real steps."""
    return random.Random(round_number).sample(run.MODES, len(run.MODES)) if round_number else list(run.MODES[::-1])
