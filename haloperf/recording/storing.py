"""Turning the marks of all ranks into a stored run."""

import contextlib
import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from haloperf.calls import facts
from haloperf.recording import (
    blocks,
    common_events,
    describing,
    forwarding,
    recorder,
    step_selection,
    step_times,
    steps,
)
from haloperf.results import run, samples, writing
from haloperf.system import clock_offset

_log = logging.getLogger(__name__)


def store(recording: recorder.Recorder, out: Path | None) -> Path:
    """Store the steps so far and forget them. An error is raised on every rank, and the steps are kept. Collective."""
    peers = recording.state.peers
    if recording.state.forwarder:
        recording.state.forwarder.mark(facts.Mark.DISCARD)
    recording.end_block()
    peers.meet(f"store after {recording.finished_steps + 1} step marks", fatal=False)
    if recording.meets_only_to_store:
        meetings_s = peers.timed_meetings("store")
        kept = recording.kept.by_number
        kept |= {number: block._replace(meetings_s=meetings_s) for number, block in kept.items()}

    timings = peers.gather(_local_timing(recording))
    timing = peers.on_root(lambda: _common_timing(timings))
    steps_by_block = step_times.parse_blocks(recording.kept.by_number, timing)
    outlines = peers.gather(_outline(recording, steps_by_block))
    rank_facts = peers.gather(describing.facts_of_this_rank(recording))
    selection = peers.on_root(lambda: step_selection.select(outlines))

    with contextlib.ExitStack() as cleanup:
        writer = _RootWriter(forwarding.beside_the_recording(out), cleanup)
        peers.on_root(lambda: writer.begin(describing.describe(recording, rank_facts, selection, timing)))
        _write_steps(recording, steps_by_block, selection, writer)
        folder = peers.on_root(writer.commit)
    recording.reset()
    return folder


class _RootWriter:
    """Writes the run, on rank 0 only. Until `commit` has succeeded, `cleanup` discards what was written."""

    def __init__(self, out: Path | None, cleanup: contextlib.ExitStack) -> None:
        self._out = out
        self._cleanup = cleanup
        self._clock_error_s = 0.0

    def begin(self, description: run.Run) -> None:
        """Claim the folder and create the file of samples."""
        self._description = description
        self._writer = writing.RunWriter(self._out)
        self._cleanup.callback(self._writer.discard)
        self._writer.begin(len(description.ranks), description.events, description.timers)

    def append(
        self,
        mode: run.Mode,
        times_by_rank: Sequence[step_times.StepTimes],
        meetings_by_rank: Sequence[Sequence[float]],
        *,
        warmup: bool,
    ) -> None:
        """Write consecutive steps of all ranks as one block, on a clock that starts at the meetings before it."""
        alignments = [
            clock_offset.align(rank, readings_s, meetings_by_rank[0])
            for rank, readings_s in enumerate(meetings_by_rank)
        ]
        self._clock_error_s = max(self._clock_error_s, *(alignment.error_s for alignment in alignments))
        origins_s = np.array([alignment.origin_s for alignment in alignments])
        times = step_times.stacked(times_by_rank)
        block = samples.Samples(
            block_steps=times.start_s.shape[1],
            start_s=times.start_s - origins_s[:, np.newaxis],
            host_s=times.host_s,
            device_s=times.device_s,
            device_start_s=times.device_start_s,
            stalled_s=times.stalled_s,
            gc_s=times.gc_s,
        )
        self._writer.append(mode, block, run.OWN, warmup=warmup)

    def commit(self) -> Path:
        """Finish the run, print its warnings, and return its folder."""
        folder = self._writer.commit(msgspec.structs.replace(self._description, clock_error_s=self._clock_error_s))
        self._cleanup.pop_all()
        for caveat in self._description.warnings:
            if caveat.kind != "wrong-results":  # That one was printed when the recording began.
                _log.warning("haloperf: warning: %s", caveat.message)
        return folder


def _write_steps(
    recording: recorder.Recorder,
    steps_by_block: Mapping[int, list[step_times.RecordedStep]],
    selection: step_selection.Selection,
    writer: _RootWriter,
) -> None:
    """Send the selected steps to rank 0, one span at a time so that it never holds more. Collective."""
    peers = recording.state.peers
    positions_of = functools.cache(functools.partial(common_events.positions_in, selection.template))
    for span in selection.spans:
        block = recording.kept.by_number[span.block]
        times = [
            step_times.times_of(step, positions_of(step.parsed.shape.keys), selection.template)
            for step in steps_by_block[span.block][span.steps]
        ]
        times_by_rank = peers.gather(step_times.stacked(times))
        meetings_by_rank = peers.gather(block.meetings_s)
        is_warmup = span.block == blocks.WARMUP_BLOCK
        peers.on_root(functools.partial(writer.append, block.mode, times_by_rank, meetings_by_rank, warmup=is_warmup))


def _local_timing(recording: recorder.Recorder) -> steps.Timing:
    """Say how this rank's compute was timed, and which regions were innermost on it."""
    gpu = recording.state.gpu
    has_cuda_events = gpu is not None and gpu.timer is not None
    timing = steps.Timing(queued=has_cuda_events and not recording.uses_gt4py_metrics, drains=gpu is not None)
    innermost: set[str] = set()
    for block_steps in step_times.parse_blocks(recording.kept.by_number, timing).values():
        for step in block_steps:
            innermost |= step.parsed.innermost
    return timing._replace(innermost=frozenset(innermost))


def _common_timing(by_rank: Sequence[steps.Timing]) -> steps.Timing:
    """Choose one timing for all ranks. A region with different causes on different ranks would look like imbalance."""
    queued = any(timing.queued for timing in by_rank)
    drains = not queued and any(timing.drains for timing in by_rank)
    innermost = frozenset(name for timing in by_rank for name in timing.innermost)
    return steps.Timing(queued, drains, innermost)


def _outline(
    recording: recorder.Recorder, steps_by_block: Mapping[int, list[step_times.RecordedStep]]
) -> step_selection.Outline:
    shapes = {}
    for number, block_steps in steps_by_block.items():
        shapes[number] = [step.parsed.shape for step in block_steps]
    return step_selection.Outline(
        finished_steps=recording.finished_steps,
        overflowed=recording.overflowed,
        stray_pops=recording.stray_pops,
        modes={number: block.mode for number, block in recording.kept.by_number.items()},
        shapes=shapes,
    )
