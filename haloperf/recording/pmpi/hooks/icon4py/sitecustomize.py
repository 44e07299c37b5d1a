"""Python runs this at its start under `haloperf record --icon4py`. It hooks icon4py's modules as they are imported."""

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

# For each module, the function of `haloperf.recording.icon4py_hooks` that changes it.
_HOOKS = {
    "icon4py.model.common.decomposition.definitions": "hook_exchanges",
    "icon4py.model.driver.driver": "hook_driver",
}


class _Finder(importlib.abc.MetaPathFinder):
    """Lets the usual finders find a module, and runs its hook once it has loaded."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        hook = _HOOKS.pop(name, None)
        spec: Any = importlib.util.find_spec(name) if hook else None
        if hook and spec:
            load = spec.loader.exec_module

            def load_and_hook(module: ModuleType) -> None:
                load(module)
                _run_hook(hook, module)

            spec.loader.exec_module = load_and_hook
        return spec  # type: ignore[no-any-return]


def _run_hook(hook: str, module: ModuleType) -> None:
    try:
        getattr(importlib.import_module("haloperf.recording.icon4py_hooks"), hook)(module)
    except (ImportError, AttributeError) as error:
        message = f"--icon4py needs haloperf and icon4py 0.4 in the program's Python, so it does nothing: {error}"
        print(f"haloperf: warning: {message}", file=sys.stderr)


def _run_the_sites_own() -> None:
    """This file hides any other of its name, so run that one too."""
    here = os.path.dirname(__file__)  # noqa: PTH120  # pathlib is slow to load, and every Python runs this.
    spec = importlib.machinery.PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != here])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _Finder())
_run_the_sites_own()
