"""Turns SIGTERM and Ctrl-C into a request to stop at the next safe point."""

import contextlib
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def deferred() -> Iterator[list[signal.Signals]]:
    """Collect the signals in the yielded list, instead of stopping.

    Slurm and a launcher may each send one, so a second changes nothing.
    """
    received: list[signal.Signals] = []

    def note(number: int, _frame: object) -> None:
        received.append(signal.Signals(number))

    previous_handlers = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield received
    finally:
        # Once a stop was asked for, a late second signal must not cut short the saving of results.
        for number, handler in previous_handlers.items():
            signal.signal(number, signal.SIG_IGN if received else handler)
