"""How a program's steps are grouped into blocks, which mode each block runs in, and which blocks are kept.

Block -1 is the warm-up, and the others are numbered from 0. A round is one block in each of the run's modes.
"""

import array
import functools
import random
from collections.abc import Sequence
from typing import Final, NamedTuple

from haloperf.recording import regions
from haloperf.results import run

WARMUP_STEPS: Final = 2
BLOCK_STEPS: Final = 5
WARMUP_BLOCK: Final = -1
_MOST_KEPT_BLOCKS = 200
_MOST_KEPT_MARKS = 1_000_000
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # Its fractional part, in 64 bits.


class Block(NamedTuple):
    """Consecutive steps in one mode. Each mark has one value, which is usually its time.

    `meetings_s` holds the clock's readings at the ranks' meetings before the block.
    """

    mode: run.Mode
    marks: tuple[regions.Mark, ...]
    values: "array.array[float]"
    meetings_s: list[float]


class KeptBlocks:
    """A sample of blocks from all over the run, which takes bounded memory however long the program runs.

    One round in every `stride` is kept, and the stride doubles as the run grows. Rounds are kept whole, so that all
    modes see the same times of the run.
    """

    def __init__(self, blocks_per_round: int) -> None:
        self.by_number: dict[int, Block] = {}
        self._blocks_per_round = blocks_per_round
        self._stride = 1

    def advance_to(self, number: int) -> None:
        """Widen the stride as far as a run that has reached this block needs."""
        self._stride = max(self._stride, _least_stride(number))

    def wants(self, number: int) -> bool:
        """Tell whether this block belongs to the sample."""
        return _is_chosen(number // self._blocks_per_round, self._stride)

    def add(self, number: int, block: Block) -> None:
        """Keep a block, and drop those that no longer belong to the sample."""
        self.by_number[number] = block
        self.by_number = {number: block for number, block in self.by_number.items() if self.wants(number)}
        mark_count = sum(len(block.marks) for block in self.by_number.values())
        has_rounds_to_spare = len(self.by_number) > 2 * self._blocks_per_round + 1
        if mark_count > _MOST_KEPT_MARKS and has_rounds_to_spare:
            self._stride *= 2


def first_step(number: int) -> int:
    """Return how many steps come before a block."""
    return 0 if number == WARMUP_BLOCK else WARMUP_STEPS + number * BLOCK_STEPS


def mode_of(number: int, modes: Sequence[run.Mode]) -> run.Mode:
    """Return the mode of a block, given the one mode of the run or all four. It is the same on all ranks."""
    if len(modes) == 1 or number == WARMUP_BLOCK:
        return modes[-1]
    round_number, position = divmod(number, len(modes))
    return _mode_order(round_number)[position]


def needs_meeting(number: int, modes: Sequence[run.Mode]) -> bool:
    """Tell whether the ranks meet before a block. They do if the mode may change, or if any rank may keep the block.

    The answer must not depend on what a rank has recorded, or the ranks would not meet alike.
    """
    return len(modes) > 1 or _is_chosen(number, _least_stride(number))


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
