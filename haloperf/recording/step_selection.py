"""Which of the ranks' steps can be stored together, and what speaks against them."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from haloperf import units
from haloperf.errors import InputError
from haloperf.recording import common_events, recorder, steps
from haloperf.results import run

_Exchanges: TypeAlias = tuple[tuple[str, str], ...]
_PROBLEMS = {
    "left open": "left open, and closed with the region around it or at the step mark. Later regions count as its "
    "children, and its own time then as Python's",
    "opened before its step": "opened before the step mark, so that this part of it is in no region",
    "not innermost": "timed on the host alone, since a device region must hold no other region and no exchange",
}
_NAMED = 3


class Shape(NamedTuple):
    """A step without its times."""

    keys: tuple[steps.Key, ...]
    exchanges: _Exchanges
    problems: frozenset[tuple[str, str]]


@dataclasses.dataclass(frozen=True)
class Account:
    """What one rank recorded. `blocks` has each kept block's mode, and its steps' shapes."""

    steps: int
    overflowed: bool
    stray_pops: int
    blocks: dict[int, tuple[run.Mode, list[Shape]]]


@dataclasses.dataclass(frozen=True)
class Selection:
    """`stretches` lists consecutive steps to store, each as a block's number and some of its steps."""

    template: list[steps.Key]
    stretches: list[tuple[int, range]]
    modes: list[run.Mode]
    steps_vary: bool
    has_exchanges: bool  # In any step, stored or not.
    warnings: list[run.Caveat]


def plan(accounts: Sequence[Account]) -> Selection:
    """Take the steps that have the most common exchanges."""
    _require_steps(accounts)
    numbers = sorted(set.intersection(*(set(account.blocks) for account in accounts)))
    exchanges = {number: list(_common_exchanges(accounts, number)) for number in numbers}
    counts = collections.Counter(one for number in numbers if number >= 0 for one in exchanges[number])
    if not counts:
        raise InputError(_too_long())
    ((usual, count),) = counts.most_common(1)
    _require_finished(usual)
    stretches = [
        (number, range(group[0], group[-1] + 1))
        for number in numbers
        for fits, alike in itertools.groupby(range(len(exchanges[number])), lambda n: exchanges[number][n] == usual)  # noqa: B023
        if fits and (group := list(alike))
    ]
    mode_of = {number: accounts[0].blocks[number][0] for number in numbers}
    modes = [mode for mode in run.MODES if any(number >= 0 and mode_of[number] == mode for number, _ in stretches)]
    modes = modes if len(modes) == len(run.MODES) else modes[-1:]
    stretches = [(number, span) for number, span in stretches if mode_of[number] in modes]
    by_rank = [
        dict.fromkeys(account.blocks[number][1][step] for number, span in stretches for step in span)
        for account in accounts
    ]
    warnings = [*_of_regions(accounts, by_rank), *_of_steps(accounts, count, counts.total())]
    shapes = dict.fromkeys(shape.keys for own in by_rank for shape in own)
    steady = [(number, step) for number, span in stretches if number >= 0 for step in span]
    vary = any(len({account.blocks[number][1][step].keys for number, step in steady}) > 1 for account in accounts)
    return Selection(common_events.merged(shapes), stretches, modes, vary, any(counts), warnings)


def _too_long() -> str:
    return f"{recorder.BLOCK_STEPS} steps hold more than {recorder.MOST_BLOCK_MARKS // 2:,} regions. Use fewer."


def _require_steps(accounts: Sequence[Account]) -> None:
    marked = accounts[0].steps + 1
    if marked < (least := recorder.WARMUP_STEPS + 2):
        raise InputError(
            f"A run needs at least {least} calls of mark_step, and there were {marked}: a step lies between two, "
            f"and the first {recorder.WARMUP_STEPS} steps are warm-up."
        )


def _common_exchanges(accounts: Sequence[Account], number: int) -> Iterator[_Exchanges]:
    for step, shapes in enumerate(zip(*(account.blocks[number][1] for account in accounts), strict=True)):
        for rank, shape in enumerate(shapes):
            if shape.exchanges != shapes[0].exchanges:
                pairs = itertools.zip_longest(shapes[0].exchanges, shape.exchanges)
                first, second = (f"'{one[1]}'" if one else "nothing" for one in next(p for p in pairs if p[0] != p[1]))
                at = step + 1 + (recorder.WARMUP_STEPS + number * recorder.BLOCK_STEPS) * (number >= 0)
                raise InputError(
                    f"In step {at:,}, rank 0 exchanges {first} where rank {rank} exchanges {second}. All ranks must "
                    "call the same wrapped exchanges in the same order, even one that has no neighbour in them."
                )
        yield shapes[0].exchanges


def _require_finished(exchanges: _Exchanges) -> None:
    for name in dict.fromkeys(name for _, name in exchanges):
        kinds = [kind for kind, other in exchanges if other == name]
        if kinds != ["post", "wait"] * (len(kinds) // 2):
            raise InputError(
                f"The exchange '{name}' must finish in the step in which it starts, and before it starts again. Move "
                "the step mark, or wrap each of the overlapping exchanges under its own name."
            )


def _of_regions(accounts: Sequence[Account], by_rank: Sequence[dict[Shape, None]]) -> Iterator[run.Caveat]:
    problems = sorted({problem for own in by_rank for shape in own for problem in shape.problems})
    messages = [
        f"{_spelled([name for _, name in alike])} was {_PROBLEMS[what]}."
        for what, alike in itertools.groupby(problems, lambda problem: problem[0])
    ]
    if strays := [rank for rank, account in enumerate(accounts) if account.stray_pops]:
        messages.append(f"Rank {strays[0]} called pop_region with no region pushed.")
    names = [{name for shape in own for key in shape.keys for name, _ in key.path} for own in by_rank]
    if some := set.union(*names) - set.intersection(*names):
        messages.append(f"{_spelled(sorted(some))} ran on some ranks only. Its timer covers those.")
    if not any(key.kind == "program" for own in by_rank for shape in own for key in shape.keys):
        messages.append("No region timed any compute, so all work counts as Python. Put the kernels into regions.")
    return (run.Caveat(kind="regions", message=message) for message in messages)


def _of_steps(accounts: Sequence[Account], usual: int, kept: int) -> Iterator[run.Caveat]:
    if usual < kept:
        message = (
            f"Left out {kept - usual:,} of {units.counted(kept, 'sampled step')}, whose exchanges differ from the "
            "usual ones. If those recur, mark their whole cycle as one step."
        )
        yield run.Caveat(kind="other-steps", message=message)
    if any(account.overflowed for account in accounts):
        yield run.Caveat(kind="other-steps", message=f"Some steps are left out: {_too_long()}")


def _spelled(names: Sequence[str]) -> str:
    more = f" (like {units.counted(len(names) - 1, 'other')}: {', '.join(names[1:_NAMED])})" * (len(names) > 1)
    return f"The region '{names[0]}'{more}"
