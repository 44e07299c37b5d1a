"""What `haloperf record --icon4py` does to icon4py, in place of the edits that the Python API would need."""

import functools
from types import ModuleType
from typing import Any

from haloperf.recording import public


def hook_exchanges(definitions: ModuleType) -> None:
    """Wrap every exchange runtime that is made. The driver and the Fortran bindings both make theirs here."""
    create = definitions.create_exchange

    @functools.wraps(create)  # This also carries over `register`, by which the MPI runtime joins later.
    def create_and_wrap(process_props: Any, *args: Any, **options: Any) -> Any:
        if getattr(process_props, "comm", None) is not None:
            public.use_communicator(process_props.comm)
        return public.wrap_icon4py(create(process_props, *args, **options))

    vars(definitions)["create_exchange"] = create_and_wrap


def hook_driver(driver: ModuleType) -> None:
    """Mark the driver's steps. A step runs up to the next, so it holds the CFL reduction and the output."""
    # The second method is the first call after the time loop.
    for method in ("_integrate_one_time_step", "_compute_mean_at_final_time_step"):
        setattr(driver.Icon4pyDriver, method, _after_a_step_mark(getattr(driver.Icon4pyDriver, method)))


def _after_a_step_mark(method: Any) -> Any:
    @functools.wraps(method)
    def marked(*args: Any, **options: Any) -> Any:
        public.mark_step()
        return method(*args, **options)

    return marked
