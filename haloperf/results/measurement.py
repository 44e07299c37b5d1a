"""What the analysis asks of any measurement with events: a stored run, recorded MPI calls, or another tool's trace."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from haloperf.results import run, samples, tally, trace, traffic


class Excerpt(NamedTuple):
    """A few consecutive steps of a trace, to be drawn."""

    measured: trace.Trace
    steps: range


class Measurement(abc.ABC):
    """Steps are counted within their mode, without the warm-up."""

    folder: Path
    description: run.Description

    def using(self, transport: str) -> Self:
        """Return the same measurement, with another transport's steps as mode `real`."""
        return self

    @property
    @abc.abstractmethod
    def timers(self) -> Sequence[run.TimerHeading]:
        """List the timers depth first. The first is the whole step."""

    @abc.abstractmethod
    def source(self, mode: run.Mode) -> trace.Source:
        """Return the steps of one mode."""

    @abc.abstractmethod
    def step_s(self, mode: run.Mode) -> samples.Times:
        """Return the slowest rank's time for each step."""

    @abc.abstractmethod
    def warmup_step_s(self, mode: run.Mode) -> samples.Times:
        """Return the same for the warm-up."""

    @abc.abstractmethod
    def excerpt(self, mode: run.Mode, step: int, most_steps: int) -> Excerpt:
        """Return one step, and before it as many of its block as `most_steps` allows."""

    @abc.abstractmethod
    def warmup_excerpt(self, mode: run.Mode, most_steps: int) -> Excerpt | None:
        """Return the mode's very first steps, if they were kept apart."""

    @abc.abstractmethod
    def tallies(self, mode: run.Mode, *, warmup: bool, host_clock: bool) -> tuple[int, list[tally.Tally]]:
        """Return the number of steps, and each timer's calls. `host_clock` reads all timers on the host's clock."""

    @abc.abstractmethod
    def rank_timer_s(self, mode: run.Mode) -> samples.Times:
        """Return each timer's time, with the axes (rank, step, timer)."""

    @abc.abstractmethod
    def timer_s(self, mode: run.Mode) -> samples.Times:
        """Return each timer's time as the mean over ranks, with the axes (step, timer)."""

    @abc.abstractmethod
    def traffic(self) -> list[traffic.RankPair]:
        """Return what the ranks send each other in a real step."""
