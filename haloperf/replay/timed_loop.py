"""The timed loop. Host time is recorded as one clock reading between each event and the next."""

import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

Action: TypeAlias = Callable[[], object]
Clock: TypeAlias = Callable[[], float]
# One event: the host is kept busy for that many seconds, and then it does the action.
Line: TypeAlias = tuple[float, Action]
Script: TypeAlias = Sequence[Line]


def nothing() -> None:
    """Stand for an event that the mode leaves out."""


def record(script: Script, steps: int, clock: Clock = time.perf_counter) -> list[float]:
    """Run the script `steps` times, and return the time of the start followed by the end of each event.

    The watchdog reads the variables `script` and `marks` from this function's frame.
    """
    now = clock()
    marks = [now]
    mark = marks.append
    for _ in range(steps):
        for busy_s, action in script:
            if busy_s:
                # A sleep would be too coarse, and would free the core as Python's overhead does not.
                until = now + busy_s
                while clock() < until:
                    pass
            action()
            now = clock()
            mark(now)
    return marks
