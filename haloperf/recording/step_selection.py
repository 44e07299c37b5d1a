"""Choosing the recorded steps that can be stored together, and warning about what is left out or misused."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from haloperf import units
from haloperf.errors import InputError
from haloperf.recording import blocks, census, common_events, rank_record, recorder, step_times, steps
from haloperf.results import run

_Exchanges: TypeAlias = tuple[steps.Phase, ...]
_PROBLEMS = {
    "left open": "left open, and closed with the region around it or at the step mark. Later regions count as its "
    "children, and its own time then as Python's",
    "opened before its step": "opened before the step mark, so that this part of it is in no region",
    "not innermost": "timed on the host alone, since a device region must hold no other region and no exchange",
}
_MOST_NAMED_REGIONS = 3
_FAIR = 0.01  # The share by which a sample's mean step may miss that of all steps, and still need no weights.


@dataclasses.dataclass(frozen=True)
class Outline:
    """What one rank recorded, without the times. `modes` and `shapes` are keyed by the numbers of its kept blocks.

    `is_sample_fair` tells whether the blocks that are `sampled` have the mean step of the whole run.
    """

    finished_steps: int
    overflowed: bool
    stray_pops: int
    modes: dict[int, run.Mode]
    shapes: dict[int, list[steps.Shape]]
    sampled: frozenset[int]
    is_sample_fair: bool
    censuses: dict[run.Mode, census.Census]


class Span(NamedTuple):
    """Consecutive steps of one block."""

    block: int
    steps: slice


@dataclasses.dataclass(frozen=True)
class Selection:
    """The steps to store. `template` is the run's list of events, which holds the stretches of all those steps.

    `variants` has the variant of the keys of a step, by its exchanges. `censuses` has the modes whose steps need
    weights. `exchange_calls` counts each exchange in each span of the fullest mode, the warm-up apart.
    """

    template: list[steps.Key]
    variants: dict[_Exchanges, int]
    spans: list[Span]
    modes: list[run.Mode]
    finished_steps: int
    steps_vary: bool
    exchange_calls: list[collections.Counter[str]]
    censuses: dict[run.Mode, census.Census]
    warnings: list[run.Caveat]

    def positions_of(self, shape: steps.Shape) -> list[int]:
        """Return the position in the template of each key of a selected step."""
        keys = common_events.as_variant(shape.keys, self.variants[shape.exchanges])
        return common_events.positions_in(self.template, keys)


def outline_of(record: rank_record.RankRecord, by_block: Mapping[int, list[step_times.RecordedStep]]) -> Outline:
    """Outline one rank's record, given its parsed steps."""
    sampled_s: dict[run.Mode, list[float]] = collections.defaultdict(list)
    for number in record.sampled - {blocks.WARMUP_BLOCK}:
        sampled_s[record.kept[number].mode] += [step.values[-1] - step.values[0] for step in by_block[number]]
    is_fair = all(
        math.isclose(sum(sampled_s[mode]) / max(1, len(sampled_s[mode])), of_all_steps.mean_s, rel_tol=_FAIR)
        for mode, of_all_steps in record.censuses.items()
    )
    return Outline(
        finished_steps=record.finished_steps,
        overflowed=record.overflowed,
        stray_pops=record.stray_pops,
        modes={number: block.mode for number, block in record.kept.items()},
        shapes={number: [step.parsed.shape for step in block_steps] for number, block_steps in by_block.items()},
        sampled=record.sampled,
        is_sample_fair=is_fair,
        censuses=record.censuses,
    )


def select(outlines: Sequence[Outline], timing: steps.Timing) -> Selection:
    """Select the steps that all ranks kept, as far as one list of events can hold them."""
    shortest = min(outlines, key=lambda outline: outline.finished_steps)
    _require_enough_steps(shortest)
    numbers = sorted(set.intersection(*(set(outline.shapes) for outline in outlines)))
    is_whole = _cover_the_run(numbers, shortest)
    is_fair = all(outline.is_sample_fair for outline in outlines)
    if is_fair and not is_whole:
        numbers = [number for number in numbers if all(number in outline.sampled for outline in outlines)]
    exchanges_by_block = {number: _exchanges_by_step(outlines, number) for number in numbers}
    step_counts = collections.Counter[_Exchanges]()
    for number, exchanges_by_step in exchanges_by_block.items():
        if number != blocks.WARMUP_BLOCK:
            step_counts.update(exchanges_by_step)
    if not step_counts:
        raise InputError(recorder.TOO_MANY_REGIONS)
    most_common_first = [exchanges for exchanges, _ in step_counts.most_common()]
    _require_finished(most_common_first[0])

    block_modes = outlines[0].modes
    template, variants = _template(outlines, exchanges_by_block, most_common_first, timing)
    spans: list[Span] = []
    for number, exchanges_by_step in exchanges_by_block.items():
        spans += _spans_with(variants, number, exchanges_by_step)
    modes = _modes_to_store({block_modes[span.block] for span in _after_warmup(spans)})
    spans = [span for span in spans if block_modes[span.block] in modes]

    left_out = step_counts.total() - sum(step_counts[exchanges] for exchanges in variants)
    fullest_spans = [span for span in _after_warmup(spans) if block_modes[span.block] == modes[-1]]
    weighed_modes = modes if left_out or not (is_whole or is_fair) else []
    shapes_by_rank = [_distinct_shapes(outline, spans) for outline in outlines]
    return Selection(
        template=template,
        variants=variants,
        spans=spans,
        modes=modes,
        finished_steps=shortest.finished_steps,
        steps_vary=any(_steps_vary(outline, spans) for outline in outlines),
        exchange_calls=[_calls_in(exchanges_by_block[span.block][span.steps]) for span in fullest_spans],
        censuses={mode: _slowest_census(outlines, mode) for mode in weighed_modes},
        warnings=[
            *_region_warnings(outlines, shapes_by_rank),
            *_step_warnings(outlines, left_out, step_counts.total(), timing),
        ],
    )


def _cover_the_run(numbers: list[int], outline: Outline) -> bool:
    """Tell whether these blocks are all that a rank has finished."""
    if not numbers or outline.overflowed:
        return False
    has_no_gap = numbers == list(range(blocks.WARMUP_BLOCK, numbers[-1] + 1))
    return has_no_gap and blocks.first_step(numbers[-1] + 2) > outline.finished_steps


def _template(
    outlines: Sequence[Outline],
    exchanges_by_block: Mapping[int, list[_Exchanges]],
    wanted: Sequence[_Exchanges],
    timing: steps.Timing,
) -> tuple[list[steps.Key], dict[_Exchanges, int]]:
    """Merge the steps that have these sequences of exchanges, one sequence after the other for as long as they fit.

    Return the template, and the variant of each sequence in it. Steps with other exchanges share their events where
    they can. They cannot if an exchange is split, whose calls must stay paired, or if a skipped one would sync a queue.
    """
    keys_by_exchanges: dict[_Exchanges, dict[tuple[steps.Key, ...], None]] = collections.defaultdict(dict)
    for outline in outlines:
        for number, exchanges_by_step in exchanges_by_block.items():
            for shape in outline.shapes[number][: len(exchanges_by_step)]:
                keys_by_exchanges[shape.exchanges][shape.keys] = None
    all_keys = (keys for exchanges in wanted for keys in keys_by_exchanges[exchanges])
    shares_events = not timing.queued and not any(map(_has_split_exchange, all_keys))

    template: list[steps.Key] = []
    variants: dict[_Exchanges, int] = {}
    for exchanges in wanted:
        if _unfinished(exchanges):
            continue
        variant = 0 if shares_events else len(variants)
        sequences = (common_events.as_variant(keys, variant) for keys in keys_by_exchanges[exchanges])
        if extended := common_events.merged(sequences, template):
            template = extended
            variants[exchanges] = variant
        elif not variants:
            raise InputError(
                f"The steps have more than {common_events.MOST_EVENTS:,} different parts. Use fewer regions, with "
                "names that are the same in every step."
            )
    return template, variants


def _has_split_exchange(keys: Sequence[steps.Key]) -> bool:
    return any(key.kind == "post" and following.kind != "wait" for key, following in itertools.pairwise(keys))


def _calls_in(exchanges_by_step: Iterable[_Exchanges]) -> collections.Counter[str]:
    phases = itertools.chain.from_iterable(exchanges_by_step)
    return collections.Counter(phase.exchange for phase in phases if phase.kind == "post")


def _slowest_census(outlines: Sequence[Outline], mode: run.Mode) -> census.Census:
    return max((outline.censuses[mode] for outline in outlines), key=lambda of_rank: of_rank.mean_s)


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
    # A signal may cut the last block unevenly.
    shapes_by_step = zip(*(outline.shapes[block] for outline in outlines), strict=False)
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


def _unfinished(exchanges: _Exchanges) -> str | None:
    """Name an exchange whose posts and waits do not take turns and end with a wait, if there is one."""
    for name in dict.fromkeys(phase.exchange for phase in exchanges):
        kinds = [phase.kind for phase in exchanges if phase.exchange == name]
        if kinds != ["post", "wait"] * (len(kinds) // 2):
            return name
    return None


def _require_finished(exchanges: _Exchanges) -> None:
    if name := _unfinished(exchanges):
        raise InputError(
            f"The exchange '{name}' must finish in the step in which it starts, and before it starts again. Move "
            "the step mark, or wrap each of the overlapping exchanges under its own name."
        )


def _spans_with(wanted: Collection[_Exchanges], block: int, exchanges_by_step: Sequence[_Exchanges]) -> Iterator[Span]:
    """Yield the spans of a block whose steps have one of the wanted sequences of exchanges."""
    start = 0
    for is_wanted, equal_steps in itertools.groupby(exchanges in wanted for exchanges in exchanges_by_step):
        stop = start + len(list(equal_steps))
        if is_wanted:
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


def _step_warnings(
    outlines: Sequence[Outline], left_out: int, sampled_count: int, timing: steps.Timing
) -> Iterator[run.Caveat]:
    if left_out:
        message = (
            f"Left out {left_out:,} of {units.counted(sampled_count, 'sampled step')}, whose exchanges are unfinished "
            "or too unlike the others. Stored steps of the same length stand in for them. To see every step, use "
            "'haloperf record'."
        )
        yield run.Caveat(kind="other-steps", message=message)
    if any(outline.overflowed for outline in outlines):
        yield run.Caveat(kind="other-steps", message=f"Some steps are left out: {recorder.TOO_MANY_REGIONS}")
    if timing.sums_calls:
        message = (
            f"A step has over {common_events.MOST_EVENTS // 2:,} regions, so the timer table shows all calls of a "
            "region between two exchanges as one. The totals and the causes hold."
        )
        yield run.Caveat(kind="regions", message=message)
