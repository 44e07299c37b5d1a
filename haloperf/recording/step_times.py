"""The recorded steps of one rank, and their times in the layout of a stored run."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from haloperf.recording import blocks, regions, steps
from haloperf.results import samples


class RecordedStep(NamedTuple):
    """One step of one rank. `values` has the value of each mark from the step's first mark to its last.

    `stalled_s` is the time in which the rank waited for a core. It is read once per block, so the block's last step
    holds all of it.
    """

    parsed: steps.ParsedStep
    values: samples.Times
    gc_s: float
    stalled_s: float


class StepTimes(NamedTuple):
    """The arrays of `samples.Samples`, for one step of one rank until `stacked` adds the other axes."""

    start_s: samples.Times
    host_s: samples.Times
    device_s: samples.Times
    device_start_s: samples.Times
    stalled_s: samples.Times
    gc_s: samples.Times


def parse_blocks(kept: Mapping[int, blocks.Block], timing: steps.Timing) -> dict[int, list[RecordedStep]]:
    """Cut each block into its steps. Steps with the same marks are parsed only once."""
    parse = functools.cache(functools.partial(steps.parse, timing=timing))
    steps_by_block: dict[int, list[RecordedStep]] = {}
    for number, block in kept.items():
        values = np.array(block.values)
        step_marks = [index for index, mark in enumerate(block.marks) if mark == regions.STEP]
        steps_by_block[number] = [
            RecordedStep(
                parsed=parse(block.marks[first : last + 1]),
                values=values[first : last + 1],
                # The two running totals come just before each step mark.
                gc_s=max(values[last - 2] - values[first - 2], 0.0),
                stalled_s=max(values[last - 1] - values[first - 1], 0.0),
            )
            for first, last in itertools.pairwise(step_marks)
        ]
    return steps_by_block


def times_of(step: RecordedStep, positions: Sequence[int], template: Sequence[steps.Key]) -> StepTimes:
    """Spread a step's times over the run's events. `positions` has the event of each key of the step's shape."""
    elapsed_s = step.values - step.values[0]
    host_s = np.zeros(len(template))
    device_s = np.zeros(len(template))
    device_start_s = np.full(len(template), np.nan)
    for key_number, stretch in zip(step.parsed.key_numbers, step.parsed.stretches, strict=True):
        position = positions[key_number]
        stretch_s = elapsed_s[stretch.end] - elapsed_s[stretch.start]
        host_s[position] += stretch_s
        if stretch.key.kind != "program":
            continue
        kernel_s = stretch_s if stretch.kernel_duration is None else step.values[stretch.kernel_duration]
        if stretch.kernel_start is None:
            # Without CUDA events the kernel ran within the call, and is taken to have ended with it.
            device_s[position] += min(kernel_s, stretch_s)
            device_start_s[position] = elapsed_s[stretch.end] - device_s[position]
        else:
            device_s[position] = kernel_s
            device_start_s[position] = elapsed_s[stretch.kernel_start]

    # A program that this step lacks counts as an empty one, which starts when the host and the device are both free.
    is_absent = np.isnan(device_start_s) & np.array([key.kind == "program" for key in template])
    device_free_s = np.fmax.accumulate(device_start_s + device_s)
    device_start_s[is_absent] = np.fmax(device_free_s, np.cumsum(host_s))[is_absent]

    stalled_s = np.zeros(len(template))
    stalled_s[-1] = step.stalled_s
    return StepTimes(np.array(step.values[0]), host_s, device_s, device_start_s, stalled_s, np.array(step.gc_s))


def stacked(parts: Sequence[StepTimes]) -> StepTimes:
    """Join the times of several steps, or of several ranks, along a new first axis."""
    return StepTimes(*(np.array(arrays) for arrays in zip(*parts, strict=True)))
