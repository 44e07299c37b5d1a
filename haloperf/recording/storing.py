"""Turning all ranks' marks into a stored run."""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from haloperf.errors import HaloperfError
from haloperf.recording import common_events, describing, recorder, regions, step_selection, steps
from haloperf.results import run, samples, writing
from haloperf.system import clock_offset

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class _Recorded(NamedTuple):
    """One step. `values` starts with the two counters before its first mark."""

    parsed: steps.ParsedStep
    shape: step_selection.Shape
    values: samples.Times


def store(own: recorder.Recorder, out: Path | None) -> Path:
    """Store the steps so far, and forget them. After an error they are kept, and every rank raises it. Collective."""
    peers = own.peers
    own.end_block()
    peers.meet(f"store after {own.steps + 1} step marks", fatal=False)

    def on_first(work: Callable[[], _T]) -> _T:
        try:
            result: _T | HaloperfError | None = None if peers.place[0] else work()
        except HaloperfError as error:
            result = error
        return peers.from_first(result)

    by_rank_timing = peers.gather(_own_timing(own))
    timing = on_first(lambda: _common_timing(by_rank_timing))
    recorded = _parse(own.blocks, timing)
    shapes = {number: (own.blocks[number].mode, [step.shape for step in of]) for number, of in recorded.items()}
    accounts = peers.gather(step_selection.Account(own.steps, own.overflowed, own.stray_pops, shapes))
    places = peers.gather(describing.place_of(own))
    plan = on_first(lambda: step_selection.plan(accounts))
    with contextlib.ExitStack() as held:
        first = _First(held, lambda: describing.describe(own, places, plan, timing), out)
        on_first(first.begin)
        where = functools.cache(lambda shape: common_events.places(plan.template, shape.keys))
        for number, span in plan.stretches:
            rows = [_row(step, where(step.shape), plan.template) for step in recorded[number][span.start : span.stop]]
            by_rank = peers.gather([np.array(column) for column in zip(*rows, strict=True)])
            meetings_s = peers.gather(own.blocks[number].meetings_s)
            on_first(functools.partial(first.append, own.blocks[number].mode, by_rank, meetings_s, warmup=number < 0))
        folder = on_first(first.commit)
    own.reset()
    return folder


@dataclasses.dataclass
class _First:
    """Rank 0's part."""

    held: contextlib.ExitStack
    describe: Callable[[], run.Run]
    out: Path | None
    error_s: float = 0.0

    def begin(self) -> None:
        self._description = self.describe()
        self._writer = writing.RunWriter(self.out)
        self.held.callback(self._writer.discard)
        self._writer.begin(len(self._description.ranks), self._description.events, self._description.timers)

    def append(
        self,
        mode: run.Mode,
        by_rank: Sequence[Sequence[samples.Times]],
        meetings_s: Sequence[Sequence[float]],
        *,
        warmup: bool,
    ) -> None:
        arrays = [np.array(column) for column in zip(*by_rank, strict=True)]
        block = samples.Samples(arrays[0].shape[1], *arrays)
        offsets_s, errors_s = np.array([clock_offset.offset_s(own_s, meetings_s[0]) for own_s in meetings_s]).T
        self.error_s = max([self.error_s, *errors_s[1:].tolist()])
        aligned = dataclasses.replace(block, start_s=block.start_s - meetings_s[0][-1] - offsets_s[:, None])
        self._writer.append(mode, aligned, run.OWN, warmup=warmup)

    def commit(self) -> Path:
        folder = self._writer.commit(msgspec.structs.replace(self._description, clock_error_s=self.error_s))
        self.held.pop_all()
        for caveat in self._description.warnings:
            if caveat.kind != "wrong-results":  # That was said at the start.
                _log.warning("haloperf: warning: %s", caveat.message)
        return folder


def _own_timing(own: recorder.Recorder) -> steps.Timing:
    timing = steps.Timing(bool(own.gpu and own.gpu.timer) and "gt4py" not in own.libraries, own.gpu is not None)
    parsed = (step.parsed for block in _parse(own.blocks, timing).values() for step in block)
    return timing._replace(innermost=frozenset(name for step in parsed for name in step.innermost))


def _common_timing(by_rank: Sequence[steps.Timing]) -> steps.Timing:
    """The same region must be the same cause on all ranks, or the difference would look like imbalance."""
    queued = any(own.queued for own in by_rank)
    innermost = frozenset(name for own in by_rank for name in own.innermost)
    return steps.Timing(queued, any(own.drains for own in by_rank) and not queued, innermost)


def _parse(blocks: dict[int, recorder.Block], timing: steps.Timing) -> dict[int, list[_Recorded]]:
    @functools.cache
    def parse(marks: tuple[regions.Mark, ...]) -> tuple[steps.ParsedStep, step_selection.Shape]:
        step = steps.ParsedStep(marks, timing)
        return step, step_selection.Shape(
            tuple(s.key for s in step.stretches), step.exchanges, frozenset(step.problems)
        )

    def of(block: recorder.Block) -> Iterator[_Recorded]:
        bounds, values = [n for n, mark in enumerate(block.marks) if mark is regions.STEP], np.array(block.values)
        for first, last in itertools.pairwise(bounds):
            yield _Recorded(*parse(block.marks[first : last + 1]), values[first - 2 : last + 1])

    return {number: list(of(block)) for number, block in blocks.items()}


def _row(step: _Recorded, places: Sequence[int], keys: Sequence[steps.Key]) -> list[samples.Times]:
    """Return one step's entry in each array of `samples.Samples`."""
    times = step.values[2:] - step.values[2]
    host_s, device_s, stalled_s = np.zeros((3, len(keys)))
    began_s = np.full(len(keys), np.nan)
    for place, stretch in zip(places, step.parsed.stretches, strict=True):
        host_s[place] = times[stretch.last] - times[stretch.first]
        if stretch.key.kind == "program":
            device_s[place] = host_s[place] if stretch.kernel is None else step.values[2 + stretch.kernel]
            if stretch.began is None:
                device_s[place] = min(device_s[place], host_s[place])
            began_s[place] = times[stretch.last] - device_s[place] if stretch.began is None else times[stretch.began]
    # A program that this step lacks is an empty one, where the device's earlier work ends.
    absent = np.isnan(began_s) & np.array([key.kind == "program" for key in keys])
    began_s[absent] = np.fmax(np.fmax.accumulate(began_s + device_s), np.cumsum(host_s))[absent]
    gc_s, stalled_s[-1] = np.maximum(step.values[-3:-1] - step.values[:2], 0)
    return [step.values[2], host_s, device_s, began_s, stalled_s, gc_s]
