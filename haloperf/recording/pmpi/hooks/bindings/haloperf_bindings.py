"""Timing the crossing from Fortran into Python through py2fgen, which calls `install` when its bindings load.

`haloperf record` puts this folder on the program's PYTHONPATH. The program's Python need not have haloperf, so this
module imports nothing of it.
"""

import contextlib
import ctypes
import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

# As in haloperf.calls.facts.Mark.
_OPEN_REGION, _OPEN_BINDING, _CLOSE = 1, 3, 4


def install() -> None:
    """Put a context around each exported function. Hooks that the program has set stay inside it."""
    mark = getattr(ctypes.PyDLL(None), "haloperf_mark", None)
    if mark is None:
        return
    mark.argtypes, mark.restype = [ctypes.c_int, ctypes.c_char_p, ctypes.c_int64], None
    with contextlib.suppress(ImportError, AttributeError):  # Another py2fgen is only sampled, and is never broken.
        config: Any = importlib.import_module("icon4py.tools.py2fgen.runtime_config")
        crossings = _Crossings(mark, config.HOOK_BINDINGS_FUNCTION)
        _time_functions(crossings)
        config.HOOK_BINDINGS_FUNCTION = crossings


@dataclasses.dataclass
class _Crossing:
    """The time from py2fgen's hook to the exported function, and from that function back to the hook."""

    mark: Callable[[int, bytes, int], None]
    name: bytes
    users_hook: Any

    def __enter__(self) -> None:
        self.users_hook.__enter__()
        self.mark(_OPEN_BINDING, self.name, 0)

    def __exit__(self, *error: object) -> object:
        self.mark(_CLOSE, self.name, 0)
        return self.users_hook.__exit__(*error)


class _Crossings(dict[str, _Crossing]):
    """Takes the place of py2fgen's hooks by function name."""

    def __init__(self, mark: Callable[[int, bytes, int], None], users_hooks: dict[str, Any]) -> None:
        self.mark = mark
        self._users_hooks = users_hooks

    def __missing__(self, function: str) -> _Crossing:
        crossing = _Crossing(self.mark, f"py2fgen: {function}".encode(), self._users_hooks[function])
        super().__setitem__(function, crossing)
        return crossing

    def __setitem__(self, function: str, users_hook: Any) -> None:
        self[function].users_hook = users_hook


def _time_functions(crossings: _Crossings) -> None:
    """Put a region around each function that is exported from now on, so that only the crossing is left outside."""
    exported = importlib.import_module("icon4py.tools.py2fgen._export")._DecoratedFunction
    prepare, mark = exported.__post_init__, crossings.mark

    def prepare_and_time(self: Any) -> None:
        prepare(self)
        function, name = self._fun, self._fun.__name__.encode()

        def in_region(**arguments: object) -> object:
            mark(_OPEN_REGION, name, 0)
            try:
                return function(**arguments)
            finally:
                mark(_CLOSE, name, 0)

        self._fun = in_region

    exported.__post_init__ = prepare_and_time
