"""Working through a sweep's launches, so that a kill at any moment loses at most the one under way."""

import contextlib
import fcntl
import logging
import math
import random
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from haloperf import documents, signals, units
from haloperf.errors import InputError
from haloperf.experiments import failures, launching
from haloperf.results import environment, reading, sweep, writing

_log = logging.getLogger(__name__)


def in_order(stored: sweep.StoredSweep) -> list[sweep.Launch]:
    """List one repeat of every case, then the next, each round in another order, so that drift is no effect."""
    cases = stored.plan.cases
    rounds = range(1, stored.plan.repeats + 1)
    return [stored.launch(case, n) for n in rounds for case in random.Random(n).sample(cases, len(cases))]


def command_of(plan: sweep.SweepPlan, launch: sweep.Launch) -> launching.Command:
    """Return what starts a launch."""
    setting = launch.case.setting
    if not plan.command:
        replay = sys.executable, "-m", "haloperf", "run", *setting.args, f"--out={launch.folder}"
        return launching.command(plan.launcher, setting, replay)
    out = {environment.OUT: str(launch.folder.absolute())}
    return launching.command(plan.launcher, setting, (*plan.command, *setting.args), out)


def prepare(stored: sweep.StoredSweep) -> None:
    """Make the folder, or make sure that all it holds belongs to this sweep."""
    launches = stored.folder / sweep.LAUNCHES
    try:
        if (stored.folder / writing.RUN_FILE).exists():
            raise InputError(f"{stored.folder} holds a run. Choose another --out.")
        launches.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The output folder {stored.folder} cannot be written: {error.strerror}.") from error
    planned = {launch.folder for launch in stored.launches()}
    if foreign := [path.parent for path in launches.glob(f"*/{sweep.OUTCOME_FILE}") if path.parent not in planned]:
        raise InputError(
            f"{stored.folder} holds another sweep: {units.counted(len(foreign), 'result')}, such as {foreign[0].name}, "
            "would be lost from its tables. Choose another --out; a sweep can only gain values and repeats."
        )


@contextlib.contextmanager
def claimed(stored: sweep.StoredSweep) -> Iterator[None]:
    """Keep a second sweep out of the folder, and store the plan."""
    prepare(stored)
    with (stored.folder / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"Another sweep is running in {stored.folder}.") from error
        except OSError:
            _log.info("%s has no locks, so take care to run one sweep in it at a time", stored.folder)
        documents.write_whole(stored.folder / sweep.PLAN_FILE, documents.as_json(stored.plan))
        yield


def work_through(stored: sweep.StoredSweep, after_each: Callable[[], None]) -> bool:
    """Launch what is missing, within the budget. Return False if a signal stopped that."""
    plan, deadline = stored.plan, time.monotonic() + (stored.plan.budget_s or math.inf)
    _recover(stored)
    ended = stored.ended()
    if ended:
        _log.info("resuming after %d of %d launches", len(ended), len(stored.launches()))
    done = {launch.folder for launch, _ in ended}
    hung = {launch.case.id for launch, outcome in ended if outcome.status == "timeout"}
    took_s = {launch.case.id: outcome.wall_s for launch, outcome in ended if outcome.wall_s}
    waiting = [launch for launch in in_order(stored) if launch.folder not in done]
    with signals.deferred() as received:
        while (waiting := [launch for launch in waiting if launch.case.id not in hung]) and not received:
            launch = waiting.pop(0)
            if time.monotonic() + took_s.get(launch.case.id, 0) >= deadline:
                continue
            outcome = _launch(plan, launch, lambda: bool(received) or time.monotonic() >= deadline)
            if outcome is None:
                break
            documents.write_whole(launch.folder / sweep.OUTCOME_FILE, documents.as_json(outcome))
            after_each()
            done.add(launch.folder)
            hung |= {launch.case.id} if outcome.status == "timeout" else set()
            took_s[launch.case.id] = outcome.wall_s or 0
            left = [took_s.get(other.case.id) for other in waiting if other.case.id not in hung]
            _report(plan, launch, outcome, len(done), left, statistics.median(took_s.values()), deadline)
        return not received


def _launch(plan: sweep.SweepPlan, launch: sweep.Launch, stopping: Callable[[], bool]) -> sweep.Outcome | None:
    """Return None if the sweep itself had to stop, which says nothing about the case."""
    shutil.rmtree(launch.folder, ignore_errors=True)
    launch.folder.mkdir()
    log = launch.folder / sweep.LOG_FILE
    ending = launching.execute(command_of(plan, launch), log, lambda so_far_s: so_far_s >= plan.timeout_s or stopping())
    if ending.exit_code == 0 and _has_whole_run(launch.folder):
        return sweep.Outcome(status="ok", exit_code=0, wall_s=ending.wall_s)
    if stopping() and ending.wall_s < plan.timeout_s:
        return None
    failed = failures.outcome(log, ending.exit_code, ending.wall_s)
    if plan.command and ending.exit_code == 0:
        return msgspec.structs.replace(failed, explanation="The program stored no run. It must call haloperf.store.")
    return failed


def _recover(stored: sweep.StoredSweep) -> None:
    """A killed sweep leaves its launch running. End it, and keep its run if it got that far."""
    cut_off = [launch for launch in stored.launches() if launch.folder.exists() and not launch.outcome()]
    launching.end_leftovers(launch.folder / sweep.LOG_FILE for launch in cut_off)
    for launch in cut_off:
        if _has_whole_run(launch.folder):
            outcome = sweep.Outcome(status="ok", exit_code=None, wall_s=None)
            documents.write_whole(launch.folder / sweep.OUTCOME_FILE, documents.as_json(outcome))


def _has_whole_run(folder: Path) -> bool:
    try:
        return not reading.open_run(folder).description.stopped_by
    except InputError:
        return False


def _report(
    plan: sweep.SweepPlan,
    launch: sweep.Launch,
    outcome: sweep.Outcome,
    done: int,
    left: Sequence[float | None],
    usual_s: float,
    deadline: float,
) -> None:
    left_s = max(0, min(sum(s or usual_s for s in left), deadline - time.monotonic()))
    spelled = " ".join(f"{key}={value}" for key, value in plan.values(launch.case).items())
    rest = f", about {left_s:.0f} s left" if left_s < 120 else f", about {left_s / 60:.0f} min left"
    text = f"[{done}/{done + len(left)}] {spelled}: {outcome.status} in {outcome.wall_s:.1f} s{rest * bool(left)}"
    _log.info("%s", units.printable(text))
