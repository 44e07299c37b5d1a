"""Sending regions to NVTX, for Nsight Systems, and to ITT, for VTune."""

import functools
import importlib
import os
from types import ModuleType
from typing import Final

from haloperf.errors import InputError
from haloperf.recording import regions

VARIABLE: Final = "HALOPERF_ANNOTATE"
_MODULES = {"nvtx": "nvtx", "itt": "ittapi.native"}
_DOMAIN = "haloperf"


class Annotator:
    """Announces regions to the profilers that HALOPERF_ANNOTATE names."""

    def __init__(self) -> None:
        names = os.environ.get(VARIABLE, "").lower().replace(",", " ").split()
        self._modules = {name: _load(name) for name in names}

    def around(self, region: regions.Region, name: str) -> regions.Region:
        """Wrap a region so that each profiler sees it under this name. Without profilers it is returned as it is."""
        if nvtx := self._modules.get("nvtx"):
            push = functools.partial(nvtx.push_range, name, domain=_DOMAIN)
            pop = functools.partial(nvtx.pop_range, _DOMAIN)
            region = regions.Around(region, push, pop)
        if itt := self._modules.get("itt"):
            domain = itt.Domain(_DOMAIN)
            begin = functools.partial(itt.task_begin, domain, itt.StringHandle(name))
            end = functools.partial(itt.task_end, domain)
            region = regions.Around(region, begin, end)
        return region


def _load(name: str) -> ModuleType:
    if name not in _MODULES:
        raise InputError(f"{VARIABLE} takes nvtx, itt or both, and got {name!r}.")
    try:
        return importlib.import_module(_MODULES[name])
    except ImportError as error:
        package = _MODULES[name].partition(".")[0]
        raise InputError(f"{VARIABLE}={name} needs the package {package}: pip install {package}") from error
