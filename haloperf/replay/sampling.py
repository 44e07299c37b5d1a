"""The sampler decides which mode runs when, and for how long."""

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

# A block is long enough for waits to travel between ranks, and short enough for the modes to share any drift.
_BLOCK_STEPS = 5
_BLOCK_S = 0.5
_FEWEST_ROUNDS = 3
_ENOUGH_ROUNDS = 8
_TIGHT_SHARE = 0.005  # The half-width of an interval that ends the sampling, as a share of the step.
_PROGRESS_S = 3.0
_FULL_DISK = "a full disk"

_log = logging.getLogger(__name__)


class Sampler:
    """Runs blocks of steps. Rank 0 decides, stores and reports, and the public methods are collective.

    A variant is a mode with a transport, and a round is one block of each variant.
    """

    def __init__(
        self,
        ranks: job.Job,
        stepper: driver.Driver,
        settings: run.Settings,
        writer: writing.RunWriter | None,
        guard: watchdog.Watchdog,
        received_signals: Sequence[signal.Signals],
    ) -> None:
        """`received_signals` grows as signals ask this rank to stop. Only rank 0 has a `writer`."""
        self._job = ranks
        self._driver = stepper
        self._settings = settings
        self._writer = writer
        self._guard = guard
        self._received_signals = received_signals
        self._variants = settings.variants
        self._step_s: dict[tuple[run.Mode, str], list[float]] = {variant: [] for variant in self._variants}
        self._warmup_step_s = 0.0  # The longest of the warm-up blocks' fastest steps.
        self.stopped_by: str | None = None
        self.steps_run = 0

    def warm_up(self) -> None:
        """Run the warm-up steps of each variant, which are stored apart."""
        for variant in self._variants:
            for steps in _block_lengths(self._settings.warmup):
                if (block := self._run_block(*variant, steps, warmup=True)) is not None:
                    self._warmup_step_s = max(self._warmup_step_s, block.step_s().min())
                if self._is_asked_to_stop():
                    with self._job.together():
                        raise HaloperfError(f"{self.stopped_by} came during the warm-up, so there is no step to store.")

    def sample(self) -> None:
        """Run rounds until there are enough steps, each round in a new order."""
        round_lengths = self._round_lengths()
        shuffler = random.Random(0)
        blocks_done = 0
        while steps := self._job.comm.bcast(next(round_lengths, 0) if self._job.is_root else None):
            for variant in shuffler.sample(self._variants, len(self._variants)):
                if (block := self._run_block(*variant, steps)) is not None:
                    self._step_s[variant].extend(block.step_s())
                blocks_done += 1
                # Even a partial run needs a block of every variant.
                if blocks_done >= len(self._variants) and self._is_asked_to_stop():
                    return
        self.stopped_by = self._job.comm.bcast(self.stopped_by)

    def _is_asked_to_stop(self) -> bool:
        """Tell whether any rank has received a signal, and note its name. Collective."""
        number = self._job.comm.allreduce(max(self._received_signals, default=0), MPI.MAX)
        if number:
            self.stopped_by = signal.Signals(number).name
        return bool(number)

    def _round_lengths(self) -> Iterator[int]:
        """Yield the number of steps in each round's blocks, and report progress. Only rank 0 runs this."""
        wanted = self._settings.steps
        length = self._block_length()
        began = reported_at = time.monotonic()
        steps_done = rounds = 0
        while True:
            steps = length if wanted is None else min(length, wanted - steps_done)
            yield steps
            steps_done += steps
            rounds += 1
            now = time.monotonic()
            elapsed_s = now - began
            if self._has_enough(steps_done, rounds, elapsed_s):
                _log.info("timed %s per mode in %.1f s", units.counted(steps_done, "step"), elapsed_s)
                return
            if self._writer and not self._writer.has_room_for(length * len(self._variants)):
                _log.warning("The disk or its quota is nearly full, so the sampling ends here.")
                self.stopped_by = _FULL_DISK
                return
            if now - reported_at >= _PROGRESS_S * (1 + elapsed_s / 60):  # A long run reports more rarely.
                reported_at = now
                self._report_progress(steps_done, elapsed_s)

    def _block_length(self) -> int:
        """Choose the steps per block: fewer if steps are slow, or if `--steps` would otherwise give few rounds."""
        length = int(np.clip(_BLOCK_S / (self._warmup_step_s or _BLOCK_S), 1, _BLOCK_STEPS))
        if self._settings.steps is None:
            return length
        return int(np.clip(self._settings.steps // _ENOUGH_ROUNDS, 1, length))

    def _has_enough(self, steps_done: int, rounds: int, elapsed_s: float) -> bool:
        if self._settings.steps is not None:
            return steps_done == self._settings.steps
        next_round_ends_s = elapsed_s * (rounds + 1) / rounds
        if rounds >= _FEWEST_ROUNDS and next_round_ends_s > self._settings.budget_s:
            return True
        return rounds >= _ENOUGH_ROUNDS and self._intervals_are_tight()

    def _intervals_are_tight(self) -> bool:
        estimates = (statistics.estimate(np.array(times)) for times in self._step_s.values())
        return all(estimate.margin_s <= _TIGHT_SHARE * estimate.s for estimate in estimates)

    def _report_progress(self, steps_done: int, elapsed_s: float) -> None:
        wanted = self._settings.steps
        if wanted is None:
            _log.info("%d steps per mode after %.0f s (budget %g s)", steps_done, elapsed_s, self._settings.budget_s)
        else:
            left_s = elapsed_s * (wanted - steps_done) / steps_done
            _log.info("%d of %d steps per mode, about %.0f s left", steps_done, wanted, left_s)

    def _run_block(self, mode: run.Mode, transport: str, steps: int, *, warmup: bool = False) -> samples.Samples | None:
        """Time one block and store it. Return all ranks' samples on rank 0. Collective."""
        over_transport = f" over {transport}" if mode == "real" else ""
        self._guard.enter(f"a block of mode {mode}{over_transport}")
        local_block = self._driver.run_block(mode, steps, transport)
        self._guard.enter("the gathering and storing of a block")
        self.steps_run += steps
        arrays = [self._gather(getattr(local_block, name)) for name in samples.ARRAYS]
        if self._writer is None:
            return None
        block = samples.Samples(steps, *arrays)
        self._writer.append(mode, block, transport, warmup=warmup)
        return block

    def _gather(self, local: samples.Times) -> samples.Times:
        """Join the ranks' arrays along their first axis. The result is empty except on rank 0."""
        if local.ndim == 3:  # The times of single events are stored in single precision.
            local = local.astype(np.float32)
        rows = self._job.size if self._job.is_root else 0
        gathered = np.empty((rows, *local.shape[1:]), local.dtype)
        self._job.comm.Gather(local, gathered if self._job.is_root else None)
        return gathered


def fewest_steps(settings: run.Settings) -> int:
    """Count the steps that a run stores at least, in all its variants and with the warm-up."""
    return len(settings.variants) * (settings.warmup + (settings.steps or _FEWEST_ROUNDS))


def _block_lengths(steps: int) -> list[int]:
    """Split steps into whole blocks and a rest."""
    return [min(_BLOCK_STEPS, steps - done) for done in range(0, steps, _BLOCK_STEPS)]
