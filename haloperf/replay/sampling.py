"""Which mode runs when, and for how long."""

import logging
import random
import signal
import time
from collections.abc import Iterator, Sequence

import numpy as np
from mpi4py import MPI

from haloperf import units
from haloperf.errors import HaloperfError
from haloperf.replay import driver, watchdog
from haloperf.results import run, samples, statistics, writing
from haloperf.system import job

# Long enough for waits to travel between ranks, short enough for the modes to share any drift.
_BLOCK_STEPS = 5
_BLOCK_S = 0.5
_FEWEST_ROUNDS = 3
_ENOUGH_ROUNDS = 8
_TIGHT = 0.005  # The half-width of an interval, as a share of the step.
_PROGRESS_S = 3.0

_log = logging.getLogger(__name__)


class Sampler:
    """Rank 0 decides, stores and reports. All methods are collective."""

    def __init__(
        self,
        ranks: job.Job,
        stepper: driver.Driver,
        settings: run.Settings,
        writer: writing.RunWriter | None,
        guard: watchdog.Watchdog,
        received: Sequence[signal.Signals],
    ) -> None:
        """`received` gains the signals that ask this rank to stop."""
        self._guard, self._received = guard, received
        self.stopped_by: str | None = None
        self._job, self._driver, self._settings, self._writer = ranks, stepper, settings, writer
        self._step_s: dict[tuple[run.Mode, str], list[float]] = {variant: [] for variant in settings.variants}
        self._warmup_step_s = 0.0
        self.steps_run = 0

    def warm_up(self) -> None:
        """Run the steps that are stored apart."""
        for variant in self._step_s if self._settings.warmup else ():
            for steps in _split(self._settings.warmup, _BLOCK_STEPS):
                if (block := self._block(*variant, steps, warmup=True)) is not None:
                    self._warmup_step_s = max(self._warmup_step_s, block.step_s().min())
                if self._stops():
                    with self._job.together():
                        raise HaloperfError(f"{self.stopped_by} came during the warm-up, so there is no step to store.")

    def sample(self) -> None:
        """Run rounds of one block per mode and transport, each round in a new order."""
        rounds = self._rounds()
        order, done = random.Random(0), 0
        while steps := self._job.comm.bcast(next(rounds, 0) if self._job.is_root else None):
            for variant in order.sample(list(self._step_s), len(self._step_s)):
                if (block := self._block(*variant, steps)) is not None:
                    self._step_s[variant].extend(block.step_s())
                # A run needs a block of every variant.
                if (done := done + 1) >= len(self._step_s) and self._stops():
                    return

    def _stops(self) -> bool:
        if number := self._job.comm.allreduce(max(self._received, default=0), MPI.MAX):
            self.stopped_by = signal.Signals(number).name
        return bool(number)

    def _rounds(self) -> Iterator[int]:
        """Yield the block length of each round."""
        wanted, budget_s = self._settings.steps, self._settings.budget_s
        length = int(np.clip(_BLOCK_S / (self._warmup_step_s or _BLOCK_S), 1, _BLOCK_STEPS))
        if wanted is not None:
            length = int(np.clip(wanted // _ENOUGH_ROUNDS, 1, length))
        began = reported = time.monotonic()
        done = rounds = 0
        while True:
            steps = length if wanted is None else min(length, wanted - done)
            yield steps
            done, rounds, now = done + steps, rounds + 1, time.monotonic()
            out_of_time = rounds >= _FEWEST_ROUNDS and (now - began) * (rounds + 1) / rounds > budget_s
            if done == wanted or (wanted is None and (out_of_time or self._is_tight(rounds))):
                _log.info("timed %s per mode in %.1f s", units.counted(done, "step"), now - began)
                return
            if now - reported >= _PROGRESS_S * (1 + (now - began) / 60):
                reported = now
                if wanted is None:
                    _log.info("%d steps per mode after %.0f s (budget %g s)", done, now - began, budget_s)
                else:
                    left_s = (now - began) * (wanted - done) / done
                    _log.info("%d of %d steps per mode, about %.0f s left", done, wanted, left_s)

    def _is_tight(self, rounds: int) -> bool:
        if rounds < _ENOUGH_ROUNDS:
            return False
        estimates = (statistics.estimate(np.array(times)) for times in self._step_s.values())
        return all(estimate.margin_s <= _TIGHT * estimate.s for estimate in estimates)

    def _block(self, mode: run.Mode, transport: str, steps: int, *, warmup: bool = False) -> samples.Samples | None:
        self._guard.enter(f"a block of mode {mode}{f' over {transport}' * (mode == 'real')}")
        own = self._driver.run_block(mode, steps, transport)
        self._guard.enter("the gathering and storing of a block")
        self.steps_run += steps
        arrays = (getattr(own, name) for name in samples.ARRAYS)
        gathered = [self._gather(array.astype(np.float32) if array.ndim == 3 else array) for array in arrays]
        if self._writer is None:
            return None
        block = samples.Samples(steps, *gathered)
        self._writer.append(mode, block, transport, warmup=warmup)
        return block

    def _gather(self, own: samples.Times) -> samples.Times:
        everyone = np.empty((self._job.size if self._job.is_root else 0, *own.shape[1:]), own.dtype)
        self._job.comm.Gather(own, everyone if self._job.is_root else None)
        return everyone


def _split(total: int, most: int) -> list[int]:
    return [min(most, total - done) for done in range(0, total, most)]
