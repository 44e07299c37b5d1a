"""When the watchdog ends a job, on a fake clock, and how."""

import os
import subprocess
import threading
import types

import pytest

from haloperf.replay import watchdog
from haloperf.system import launcher

LIMIT_S = 10


class EndedError(Exception):
    """Stands for the end of the process."""


def end(*arguments):
    raise EndedError


def seconds_until_ended(monkeypatch, enter, *, cpu_share, keeps_moving=False):
    """Watch a rank for an hour. Return when the watchdog spoke, or None."""
    clock = types.SimpleNamespace(now_s=0.0, thread_time=lambda: 0.0, sleep=lambda seconds: None)
    clock.monotonic = lambda: clock.now_s
    clock.process_time = lambda: cpu_share * clock.now_s
    monkeypatch.setattr(watchdog, "time", clock)
    monkeypatch.setattr(watchdog.faulthandler, "dump_traceback_later", lambda *arguments, **options: None)
    monkeypatch.setattr(launcher, "abandon_launch", end)
    guard = watchdog.Watchdog(LIMIT_S)

    def wait(seconds):
        clock.now_s += seconds
        if keeps_moving:
            enter(guard, "the stage")
        return clock.now_s > 3600

    guard._ended = types.SimpleNamespace(wait=wait)
    enter(guard, "the stage")
    try:
        guard._watch(threading.get_ident())
    except EndedError:
        return clock.now_s
    return None


@pytest.mark.parametrize(
    ("enter", "cpu_share", "limit_s", "ending"),
    [
        (watchdog.Watchdog.enter, 1, 10, "."),
        (watchdog.Watchdog.enter_set_up, 1, 40, "."),
        (watchdog.Watchdog.enter_long_work, 1, 600, "."),
        (watchdog.Watchdog.enter_long_work, 0.001, 600, "."),
        (watchdog.Watchdog.enter_long_work, 0, 40, ", without using its CPU."),
    ],
)
def test_each_kind_of_stage_has_its_limit(monkeypatch, capsys, enter, cpu_share, limit_s, ending):
    assert limit_s <= seconds_until_ended(monkeypatch, enter, cpu_share=cpu_share) <= limit_s + LIMIT_S / 4
    assert f"is stuck: over {limit_s} s in the stage{ending}" in capsys.readouterr().err


def test_a_rank_that_moves_on_is_left_alone(monkeypatch):
    assert seconds_until_ended(monkeypatch, watchdog.Watchdog.enter, cpu_share=0, keeps_moving=True) is None


@pytest.mark.parametrize(
    ("variables", "commands"),
    [
        pytest.param({}, [["scancel", "--signal=KILL", "71.3"]], id="a task of srun"),
        pytest.param({"SLURM_TASK_PID": "1", "PMI_SIZE": "2"}, [], id="an mpiexec in the user's shell"),
        pytest.param({"SLURM_STEP_NUM_TASKS": "1"}, [], id="the only task"),
    ],
)
def test_only_a_task_of_srun_ends_its_step(monkeypatch, variables, commands):
    step = {"SLURM_JOB_ID": "71", "SLURM_STEP_ID": "3", "SLURM_STEP_NUM_TASKS": "2", "SLURM_TASK_PID": str(os.getpid())}
    started = []
    monkeypatch.setattr(launcher, "os", types.SimpleNamespace(environ=step | variables, getpid=os.getpid, _exit=end))
    monkeypatch.setattr(subprocess, "run", lambda command, **options: started.append(command))
    with pytest.raises(EndedError):
        launcher.abandon_launch()
    assert started == commands
