"""Replay ICON's dycore step on MPI ranks, or record your own program, and say where the time goes.

The public interfaces are the command line, its JSON, the stored formats, the names below and `haloperf.plots`.
"""

from haloperf.api import compare, explain, predict, read_samples, read_timers
from haloperf.errors import HaloperfError
from haloperf.recording.public import (
    mark_step,
    pop_region,
    push_region,
    region,
    store,
    use_communicator,
    wrap_exchange,
    wrap_icon4py,
    wrap_split_exchange,
)
from haloperf.version import VERSION as __version__

__all__ = [
    "HaloperfError",
    "__version__",
    "compare",
    "explain",
    "mark_step",
    "pop_region",
    "predict",
    "push_region",
    "read_samples",
    "read_timers",
    "region",
    "store",
    "use_communicator",
    "wrap_exchange",
    "wrap_icon4py",
    "wrap_split_exchange",
]
