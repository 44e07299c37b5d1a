"""Where in the timers the difference between two runs lies."""

import collections
from collections.abc import Sequence
from typing import Final

import numpy as np

from haloperf.attribution.logs import program_names
from haloperf.attribution.runs.launch import Launch
from haloperf.results import run

MEDIAN: Final = "time per step: the mean over ranks, then the median over steps"
MEAN: Final = "time per step: the mean over ranks and steps"


class TimerChange(run.Record, frozen=True):
    """One timer in both runs. A field is None if a run lacks the timer, or if there is nothing to divide by."""

    name: str
    baseline_s: float | None
    candidate_s: float | None
    ratio: float | None
    gap_per_step_s: float | None = None  # Its part of the step's difference.
    self_gap_per_step_s: float | None = None  # The same without its children's.


class RunTimerChange(TimerChange, frozen=True, kw_only=True):
    """A timer of a run. One that is `queued` times a device that works beside the host, and is in no host timer."""

    parent: str | None
    queued: bool


def statistic(launches: Sequence[Launch]) -> str:
    """Choose the statistic. Only a replay's steps are all equal, and a median would hide a program's slow ones."""
    return MEAN if any(launch.analysis.description.recording for launch in launches) else MEDIAN


def between(baseline: Sequence[Launch], candidate: Sequence[Launch]) -> tuple[RunTimerChange, ...]:
    """Compare each timer's mean over the launches. In a gap, a timer that a side lacks takes no time there."""
    launches = [*baseline, *candidate]
    chosen = statistic(launches)
    has_queue = not all(launch.analysis.description.synchronous for launch in launches)
    before_s, own_before_s = _of_side(baseline, chosen, has_queue)
    after_s, own_after_s = (
        program_names.respelled(times_s, like=before_s) for times_s in _of_side(candidate, chosen, has_queue)
    )
    headings = {timer.name: timer for launch in launches for timer in _timers(launch)}
    changes = []
    for name in before_s | after_s:
        baseline_s, candidate_s = before_s.get(name), after_s.get(name)
        changes.append(
            RunTimerChange(
                name=name,
                baseline_s=baseline_s,
                candidate_s=candidate_s,
                ratio=candidate_s / baseline_s if baseline_s and candidate_s is not None else None,
                gap_per_step_s=(candidate_s or 0.0) - (baseline_s or 0.0),
                self_gap_per_step_s=own_after_s.get(name, 0.0) - own_before_s.get(name, 0.0),
                parent=headings[name].parent,
                queued=has_queue and headings[name].clock == "device",
            )
        )
    return tuple(changes)


def _timers(launch: Launch) -> Sequence[run.TimerHeading]:
    return launch.analysis.runs[launch.analysis.mode].timers


def _of_side(launches: Sequence[Launch], chosen: str, has_queue: bool) -> tuple[dict[str, float], dict[str, float]]:
    """Return each timer's time by its name, with and without its children."""
    whole_s: dict[str, float] = collections.defaultdict(float)
    children_s: dict[str, float] = collections.defaultdict(float)
    for launch in launches:
        if chosen == MEDIAN:
            times_s = np.median(launch.timer_s, axis=0)
        else:
            times_s = launch.timer_s[launch.analysis.series.kept].mean(axis=0, dtype=float)
        clocks = {timer.name: timer.clock for timer in _timers(launch)}
        for timer, time_s in zip(_timers(launch), (times_s / len(launches)).tolist(), strict=True):
            whole_s[timer.name] += time_s
            if timer.parent and (not has_queue or clocks[timer.parent] == timer.clock):
                children_s[timer.parent] += time_s
    return dict(whole_s), {name: time_s - children_s[name] for name, time_s in whole_s.items()}
