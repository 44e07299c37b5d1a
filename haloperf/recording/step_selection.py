"""Choosing the recorded steps that can be stored together, and warning about what is left out or misused."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from haloperf import units
from haloperf.errors import InputError
from haloperf.recording import blocks, common_events, state, steps
from haloperf.results import run

_Exchanges: TypeAlias = tuple[steps.Phase, ...]
_PROBLEMS = {
    "left open": "left open, and closed with the region around it or at the step mark. Later regions count as its "
    "children, and its own time then as Python's",
    "opened before its step": "opened before the step mark, so that this part of it is in no region",
    "not innermost": "timed on the host alone, since a device region must hold no other region and no exchange",
}
_TOO_MANY_REGIONS = f"{blocks.BLOCK_STEPS} steps hold more than {state.MOST_BLOCK_MARKS // 2:,} regions. Use fewer."
_MOST_NAMED_REGIONS = 3


@dataclasses.dataclass(frozen=True)
class Outline:
    """What one rank recorded, without the times. `modes` and `shapes` are keyed by the numbers of its kept blocks."""

    finished_steps: int
    overflowed: bool
    stray_pops: int
    modes: dict[int, run.Mode]
    shapes: dict[int, list[steps.Shape]]


class Span(NamedTuple):
    """Consecutive steps of one block."""

    block: int
    steps: slice


@dataclasses.dataclass(frozen=True)
class Selection:
    """The steps to store. `template` is the run's list of events, which holds the stretches of all those steps."""

    template: list[steps.Key]
    spans: list[Span]
    modes: list[run.Mode]
    steps_vary: bool
    has_exchanges: bool  # Whether any step had one, be it stored or not.
    warnings: list[run.Caveat]


def select(outlines: Sequence[Outline]) -> Selection:
    """Select the steps that all ranks kept, and that have the most common sequence of exchanges."""
    _require_enough_steps(outlines[0])
    common_blocks = sorted(set.intersection(*(set(outline.shapes) for outline in outlines)))
    exchanges_by_block = {number: _exchanges_by_step(outlines, number) for number in common_blocks}
    step_counts = collections.Counter[_Exchanges]()
    for number, exchanges_by_step in exchanges_by_block.items():
        if number != blocks.WARMUP_BLOCK:
            step_counts.update(exchanges_by_step)
    if not step_counts:
        raise InputError(_TOO_MANY_REGIONS)
    usual_exchanges, usual_count = step_counts.most_common(1)[0]
    _require_finished(usual_exchanges)

    spans: list[Span] = []
    for number, exchanges_by_step in exchanges_by_block.items():
        spans += _spans_with(usual_exchanges, number, exchanges_by_step)
    block_modes = outlines[0].modes
    modes = _modes_to_store({block_modes[span.block] for span in _after_warmup(spans)})
    spans = [span for span in spans if block_modes[span.block] in modes]

    shapes_by_rank = [_distinct_shapes(outline, spans) for outline in outlines]
    distinct_keys = dict.fromkeys(shape.keys for shape in itertools.chain(*shapes_by_rank))
    return Selection(
        template=common_events.merged(distinct_keys),
        spans=spans,
        modes=modes,
        steps_vary=any(_steps_vary(outline, spans) for outline in outlines),
        has_exchanges=any(len(exchanges) > 0 for exchanges in step_counts),
        warnings=[
            *_region_warnings(outlines, shapes_by_rank),
            *_step_warnings(outlines, usual_count, step_counts.total()),
        ],
    )


def _require_enough_steps(outline: Outline) -> None:
    step_marks = outline.finished_steps + 1
    needed = blocks.WARMUP_STEPS + 2
    if step_marks < needed:
        raise InputError(
            f"A run needs at least {needed} calls of mark_step, and there were {step_marks}: a step lies between two, "
            f"and the first {blocks.WARMUP_STEPS} steps are warm-up."
        )


def _exchanges_by_step(outlines: Sequence[Outline], block: int) -> list[_Exchanges]:
    """Return the exchanges of each step of a block, and require that they are the same on all ranks."""
    exchanges_by_step = []
    shapes_by_step = zip(*(outline.shapes[block] for outline in outlines), strict=True)
    for step, shapes in enumerate(shapes_by_step, start=blocks.first_step(block) + 1):
        for rank, shape in enumerate(shapes):
            if shape.exchanges != shapes[0].exchanges:
                _refuse_first_difference(step, rank, shape.exchanges, shapes[0].exchanges)
        exchanges_by_step.append(shapes[0].exchanges)
    return exchanges_by_step


def _refuse_first_difference(step: int, rank: int, exchanges: _Exchanges, root_exchanges: _Exchanges) -> None:
    for phase, root_phase in itertools.zip_longest(exchanges, root_exchanges):
        if phase != root_phase:
            raise InputError(
                f"In step {step:,}, rank 0 exchanges {_quoted(root_phase)} where rank {rank} exchanges "
                f"{_quoted(phase)}. All ranks must call the same wrapped exchanges in the same order, even one that "
                "has no neighbour in them."
            )


def _quoted(phase: steps.Phase | None) -> str:
    return "nothing" if phase is None else f"'{phase.exchange}'"


def _require_finished(exchanges: _Exchanges) -> None:
    """Require that the posts and the waits of each exchange take turns, and end with a wait."""
    for name in dict.fromkeys(phase.exchange for phase in exchanges):
        kinds = [phase.kind for phase in exchanges if phase.exchange == name]
        if kinds != ["post", "wait"] * (len(kinds) // 2):
            raise InputError(
                f"The exchange '{name}' must finish in the step in which it starts, and before it starts again. Move "
                "the step mark, or wrap each of the overlapping exchanges under its own name."
            )


def _spans_with(wanted: _Exchanges, block: int, exchanges_by_step: Sequence[_Exchanges]) -> Iterator[Span]:
    """Yield the spans of a block whose steps have the wanted exchanges."""
    start = 0
    for exchanges, equal_steps in itertools.groupby(exchanges_by_step):
        stop = start + len(list(equal_steps))
        if exchanges == wanted:
            yield Span(block, slice(start, stop))
        start = stop


def _after_warmup(spans: Iterable[Span]) -> list[Span]:
    return [span for span in spans if span.block != blocks.WARMUP_BLOCK]


def _modes_to_store(recorded: set[run.Mode]) -> list[run.Mode]:
    """A run holds either all modes or one. If some are missing, keep the one that is nearest to `real`."""
    modes = [mode for mode in run.MODES if mode in recorded]
    return modes if len(modes) == len(run.MODES) else modes[-1:]


def _distinct_shapes(outline: Outline, spans: Iterable[Span]) -> list[steps.Shape]:
    """List the shapes that a rank's steps have in these spans, in the order of their first appearance."""
    shapes = []
    for span in spans:
        shapes += outline.shapes[span.block][span.steps]
    return list(dict.fromkeys(shapes))


def _steps_vary(outline: Outline, spans: Iterable[Span]) -> bool:
    """Tell whether a rank's steps after the warm-up differ in their regions."""
    return len({shape.keys for shape in _distinct_shapes(outline, _after_warmup(spans))}) > 1


def _region_warnings(outlines: Sequence[Outline], shapes_by_rank: Sequence[list[steps.Shape]]) -> list[run.Caveat]:
    all_shapes = list(itertools.chain(*shapes_by_rank))
    messages = []

    problems = sorted({problem for shape in all_shapes for problem in shape.problems})
    for kind, alike in itertools.groupby(problems, key=lambda problem: problem.kind):
        names = [problem.region for problem in alike]
        messages.append(f"{_name_regions(names)} was {_PROBLEMS[kind]}.")

    ranks_with_stray_pops = [rank for rank, outline in enumerate(outlines) if outline.stray_pops]
    if ranks_with_stray_pops:
        messages.append(f"Rank {ranks_with_stray_pops[0]} called pop_region with no region pushed.")

    regions_by_rank = [_region_names(shapes) for shapes in shapes_by_rank]
    on_some_ranks = set.union(*regions_by_rank) - set.intersection(*regions_by_rank)
    if on_some_ranks:
        messages.append(f"{_name_regions(sorted(on_some_ranks))} ran on some ranks only. Its timer covers those.")

    if not any(key.kind == "program" for shape in all_shapes for key in shape.keys):
        messages.append("No region timed any compute, so all work counts as Python. Put the kernels into regions.")
    return [run.Caveat(kind="regions", message=message) for message in messages]


def _region_names(shapes: Iterable[steps.Shape]) -> set[str]:
    names: set[str] = set()
    for shape in shapes:
        for key in shape.keys:
            names.update(call.region for call in key.path)
    return names


def _name_regions(names: Sequence[str]) -> str:
    """Name the first of some regions as the subject of a sentence, and a few of the others in brackets."""
    subject = f"The region '{names[0]}'"
    if len(names) == 1:
        return subject
    return f"{subject} (like {units.counted(len(names) - 1, 'other')}: {', '.join(names[1:_MOST_NAMED_REGIONS])})"


def _step_warnings(outlines: Sequence[Outline], usual_count: int, sampled_count: int) -> Iterator[run.Caveat]:
    if usual_count < sampled_count:
        message = (
            f"Left out {sampled_count - usual_count:,} of {units.counted(sampled_count, 'sampled step')}, whose "
            "exchanges differ from the usual ones. If those recur, mark their whole cycle as one step."
        )
        yield run.Caveat(kind="other-steps", message=message)
    if any(outline.overflowed for outline in outlines):
        yield run.Caveat(kind="other-steps", message=f"Some steps are left out: {_TOO_MANY_REGIONS}")
