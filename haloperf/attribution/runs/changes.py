"""The change in the step and in each cause, with intervals that allow for what varies between launches."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from haloperf.attribution import causes
from haloperf.attribution.causes import Cause
from haloperf.attribution.launches import judging, spread
from haloperf.attribution.runs import launch_noise
from haloperf.attribution.runs.launch import Launch
from haloperf.results.statistics import Estimate


class OfRepeats:
    """Changes whose intervals come from the launches. At least one side has several."""

    def __init__(self, old: Sequence[Launch], new: Sequence[Launch]) -> None:
        self._old, self._new = old, new
        steps_s = self._of_launches(lambda launch: launch.analysis.step)
        self._spread = spread.Spread.of_steps(*steps_s)
        self.noise = judging.Noise(basis="launches")
        self.old_kept, self.new_kept = self._spread.old_kept, self._spread.new_kept
        self.old_step, self.new_step = self._spread.means(*steps_s)
        self.step = self._spread.difference(*steps_s, spread.STEP_RISK)

    def step_is_clear(self, least_s: float) -> bool:
        """Tell whether the step has changed by more than noise, and by more than `least_s`."""
        return self.step.exceeds(least_s)

    def cause(self, cause: Cause, load: float = 1.0) -> Estimate:
        """Subtract one of the baseline's causes, multiplied by `load`, from the candidate's."""
        old_s, new_s = self._of_launches(lambda launch: launch.cause(cause))
        return self._spread.difference([time_s * load for time_s in old_s], new_s, spread.CAUSE_RISK)

    def empty_messages(self) -> Estimate:
        """Return the change in the communication of empty messages."""
        return self._spread.difference(*self._of_launches(lambda launch: launch.empty_messages), spread.CAUSE_RISK)

    def _of_launches(self, figure: Callable[[Launch], Estimate]) -> tuple[list[float], list[float]]:
        return [figure(launch).s for launch in self._old], [figure(launch).s for launch in self._new]


class OfOnePair:
    """Changes between one launch a side, whose own intervals are widened by an allowance.

    `allowance` is the user's, as a share of the baseline's step. Any cause may hold all of it.
    """

    def __init__(self, old: Launch, new: Launch, allowance: float | None) -> None:
        self._old, self._new = old, new
        self.old_kept = self.new_kept = np.ones(1, dtype=np.bool_)
        self.old_step, self.new_step = old.analysis.step, new.analysis.step
        if allowance is None:
            self._allowances_s = _assumed_allowances_s(old, new)
            self._step_allowance_s = math.hypot(*self._allowances_s.values())
            self._empty_allowance_s = (
                launch_noise.EMPTY_MESSAGES_SHARE * old.analysis.modes.get("handshake", self.old_step).s
            )
        else:
            self._step_allowance_s = self._empty_allowance_s = allowance * self.old_step.s
            self._allowances_s = dict.fromkeys(causes.CAUSES, self._step_allowance_s)
        self.noise = judging.Noise("assumed" if allowance is None else "given", self._step_allowance_s)
        self.step = self.new_step.minus(self.old_step).widened(self._step_allowance_s)

    def step_is_clear(self, least_s: float) -> bool:
        """Tell whether the step has changed by more than noise, and by more than `least_s`.

        A program pays for every step. A rare pause widens its interval, and must not excuse itself by that.
        """
        if self._old.analysis.description.recording and self._new.analysis.description.recording:
            return abs(self.step.s) > max(self._step_allowance_s, least_s)
        return self.step.exceeds(least_s)

    def cause(self, cause: Cause, load: float = 1.0) -> Estimate:
        """Subtract one of the baseline's causes, multiplied by `load`, from the candidate's."""
        return self._new.cause(cause).minus(self._old.cause(cause).scaled(load)).widened(self._allowances_s[cause])

    def empty_messages(self) -> Estimate:
        """Return the change in the communication of empty messages."""
        return self._new.empty_messages.minus(self._old.empty_messages).widened(self._empty_allowance_s)


Changes: TypeAlias = OfRepeats | OfOnePair


def _assumed_allowances_s(old: Launch, new: Launch) -> dict[Cause, float]:
    """Return how far each cause may differ between two launches, cut down so that together they hide little.

    Each is the smaller of the two runs' allowances. They agree if nothing has changed, and a change should not widen
    its own interval.
    """

    def usual_s(cause: Cause, launch: Launch) -> float:
        settings = launch.analysis.description.settings
        return launch_noise.allowance_s(cause, launch.cause(cause).s, launch.cause("compute").s, settings)

    allowances_s = {cause: min(usual_s(cause, old), usual_s(cause, new)) for cause in causes.CAUSES}
    together_s, most_s = math.hypot(*allowances_s.values()), judging.MOST_ASSUMED * old.analysis.step.s
    if together_s <= most_s:
        return allowances_s
    return {cause: allowance_s * most_s / together_s for cause, allowance_s in allowances_s.items()}
