"""How a program's steps are grouped into blocks, which mode each block runs in, and which blocks are kept.

Block -1 is the warm-up, and the others are numbered from 0. A round is one block in each of the run's modes.
"""

import array
import collections
import functools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Final, NamedTuple

from haloperf.recording import census, regions
from haloperf.results import run

WARMUP_STEPS: Final = 2
BLOCK_STEPS: Final = 5
WARMUP_BLOCK: Final = -1
_MOST_KEPT_BLOCKS = 200
_MOST_KEPT_MARKS = 1_000_000
_SLOW = 1.5  # Times the fastest block.
_SLOW_BLOCKS_PER_CLASS = 2
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # Its fractional part, in 64 bits.


class Block(NamedTuple):
    """Consecutive steps in one mode. Each mark has one value, which is usually its time.

    `meetings_s` holds the clock's readings at the ranks' meetings before the block, if they met.
    """

    mode: run.Mode
    marks: tuple[regions.Mark, ...]
    values: "array.array[float]"
    meetings_s: list[float]

    def step_bounds_s(self) -> list[float]:
        """Return the times of the step marks."""
        return [value for mark, value in zip(self.marks, self.values, strict=True) if mark == regions.STEP]


class KeptBlocks:
    """A sample of blocks from all over the run, which takes bounded memory however long the program runs.

    One round in every `stride` is kept, and the stride doubles as the run grows. Rounds are kept whole, so that all
    modes see the same times of the run.

    A sample would miss a rare pause, so the first few slow blocks of each length are kept too. The ranks do not talk
    about that, and one rank's pause may reach another a block later. So each keeps the two blocks beside a slow one.
    """

    def __init__(self, blocks_per_round: int) -> None:
        self.by_number: dict[int, Block] = {}
        self._blocks_per_round = blocks_per_round
        self._stride = 1
        self._slow_step_s: dict[int, float] = {}  # By the block's number.
        self._slow_counts = collections.Counter[tuple[run.Mode, int]]()
        self._fastest_step_s: dict[run.Mode, float] = {}
        self._last_unkept: tuple[int, Callable[[], Block]] | None = None

    def advance_to(self, number: int) -> None:
        """Widen the stride as far as a run that has reached this block needs."""
        self._stride = max(self._stride, _least_stride(number))

    def is_sampled(self, number: int) -> bool:
        """Tell whether this block belongs to the sample."""
        return _is_chosen(number // self._blocks_per_round, self._stride)

    def offer(self, number: int, mode: run.Mode, step_s: float, build: Callable[[], Block]) -> None:
        """Keep a block with a mean step of `step_s` if it is wanted. Only then is it built."""
        if number != WARMUP_BLOCK and self._is_newly_slow(mode, step_s):
            self._slow_step_s[number] = step_s
            if self._last_unkept and self._last_unkept[0] == number - 1:
                self.by_number[number - 1] = self._last_unkept[1]()
        if self.is_sampled(number) or self._is_near_a_slow_one(number):
            self.by_number[number] = build()
            self._thin_out()
        else:
            self._last_unkept = number, build

    def _is_newly_slow(self, mode: run.Mode, step_s: float) -> bool:
        """Count a block if it is clearly slower than the fastest so far, and tell whether few were like it."""
        fastest_s = self._fastest_step_s.get(mode)
        self._fastest_step_s[mode] = step_s if fastest_s is None else min(step_s, fastest_s)
        if fastest_s is not None and step_s <= _SLOW * fastest_s:
            return False
        kind = mode, census.class_of(step_s)
        self._slow_counts[kind] += 1
        return self._slow_counts[kind] <= _SLOW_BLOCKS_PER_CLASS

    def _is_near_a_slow_one(self, number: int) -> bool:
        slow = self._slow_step_s
        return number in slow or number - 1 in slow or number + 1 in slow

    def _thin_out(self) -> None:
        """Drop the blocks that are no longer wanted, and want fewer if the rest hold too many marks."""
        sampled = {number: block for number, block in self.by_number.items() if self.is_sampled(number)}
        slow = {number: block for number, block in self.by_number.items() if self._is_near_a_slow_one(number)}
        self.by_number = sampled | slow
        has_rounds_to_spare = len(sampled) > 2 * self._blocks_per_round + 1
        if _mark_count(sampled) > _MOST_KEPT_MARKS and has_rounds_to_spare:
            self._stride *= 2
        if _mark_count(slow) > _MOST_KEPT_MARKS and len(self._slow_step_s) > 1:
            del self._slow_step_s[min(self._slow_step_s, key=self._slow_step_s.__getitem__)]


def _mark_count(blocks: Mapping[int, Block]) -> int:
    return sum(len(block.marks) for block in blocks.values())


def first_step(number: int) -> int:
    """Return how many steps come before a block."""
    return 0 if number == WARMUP_BLOCK else WARMUP_STEPS + number * BLOCK_STEPS


def mode_of(number: int, modes: Sequence[run.Mode]) -> run.Mode:
    """Return the mode of a block, given the one mode of the run or all four. It is the same on all ranks."""
    if len(modes) == 1 or number == WARMUP_BLOCK:
        return modes[-1]
    round_number, position = divmod(number, len(modes))
    return _mode_order(round_number)[position]


def _least_stride(number: int) -> int:
    """Return the smallest power of two that keeps a run of this length within the limit on blocks."""
    return 1 << (max(0, number) // _MOST_KEPT_BLOCKS).bit_length()


@functools.lru_cache(maxsize=4 * _MOST_KEPT_BLOCKS)
def _is_chosen(number: int, stride: int) -> bool:
    """Choose one number of every `stride`, and always one that half the stride chose too.

    Each doubling of the stride pairs the numbers that are left, and one of each pair wins. A fixed winner would miss
    work that recurs every so many steps, so multiples of the golden ratio decide, which have no period.
    """
    if number < 0:
        return True
    for doubling in range(stride.bit_length() - 1):
        pair, side = divmod(number >> doubling, 2)
        winning_side = (((pair + doubling) * _GOLDEN_RATIO) >> 63) & 1
        if side != winning_side:
            return False
    return True


@functools.lru_cache(maxsize=1)
def _mode_order(round_number: int) -> list[run.Mode]:
    """Shuffle the modes. The first round starts with `real`, so that even a short program has real steps."""
    if round_number == 0:
        return list(reversed(run.MODES))
    return random.Random(round_number).sample(run.MODES, len(run.MODES))
