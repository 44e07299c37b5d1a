"""icon4py's exchange runtime and GT4Py's programs. Neither package is a dependency of haloperf."""

import collections
import functools
import importlib
import sys
import types
from typing import Any

import numpy as np

from haloperf.errors import InputError
from haloperf.recording import exchange_points, recorder, regions

_DIMS = {"cell": "CellDim", "edge": "EdgeDim", "vertex": "VertexDim"}
_MOST_SAMPLES = 1000
_OWN_PACKAGE = "icon4py.model.common.decomposition"


def attach(own: recorder.Recorder, runtime: Any) -> None:
    """Replace the runtime's methods in place, so that it keeps its type and all who hold it are covered."""
    if not all(hasattr(runtime, name) for name in ("start", "exchange", "my_rank", "get_size")):
        raise InputError(
            f"wrap_icon4py takes the exchange runtime of icon4py 0.2 or later, and got {type(runtime).__name__}. "
            "For an older one, wrap exchange_and_wait with wrap_exchange."
        )
    if runtime.get_size() != own.peers.place[1]:
        raise InputError(
            f"icon4py exchanges between {runtime.get_size()} ranks, and the communicator has {own.peers.place[1]}. "
            "Call haloperf.use_communicator(process_props.comm) first."
        )
    if "start" not in vars(runtime):
        wrapped = _Runtime(own, runtime)
        runtime.start, runtime.exchange = wrapped.start, wrapped.exchange
    if "gt4py" not in own.libraries:
        _time_programs(own)
        own.libraries += ["gt4py", "icon4py-common"]


class _Runtime:
    """Each place in the model that exchanges is a point of its own, named after its function."""

    def __init__(self, own: recorder.Recorder, runtime: Any) -> None:
        self._own, self._start, self._exchange = own, runtime.start, runtime.exchange
        self._points: dict[object, exchange_points.ExchangePoint] = {}
        dims = importlib.import_module("icon4py.model.common.dimension")
        self._halos = {getattr(dims, name): _halo(runtime, dim, getattr(dims, name)) for dim, name in _DIMS.items()}
        own.cells = self._halos[dims.CellDim].owned

    def exchange(self, dim: Any, *fields: Any, **options: Any) -> None:
        self._point(dim, fields).whole(self._exchange, (dim, *fields), options)

    def start(self, dim: Any, *fields: Any, **options: Any) -> Any:
        if self._own.in_exchange:
            return self._start(dim, *fields, **options)
        point = self._point(dim, fields)
        return _Result(point, point.start(self._start, (dim, *fields), options))

    def _point(self, dim: Any, fields: tuple[Any, ...]) -> exchange_points.ExchangePoint:
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OWN_PACKAGE):
            frame = frame.f_back
        if not (point := self._points.get(key := (frame.f_code, frame.f_lasti, dim, len(fields)))):
            arrays = (getattr(field, "ndarray", field) for field in fields)
            halo = self._halos[dim]._replace(bytes_per_point=sum(a.nbytes // max(1, len(a)) for a in arrays))
            name = stem = f"{frame.f_code.co_name.strip('_<>')}.{halo.dim}"
            for number in range(2, len(self._own.points) + 2):
                name = f"{stem}_{number}" if name in self._own.points else name
            point = self._points[key] = self._own.points[name] = exchange_points.ExchangePoint(self._own, name, halo)
        return point


class _Result:
    """Stands for icon4py's ExchangeResult. `started` is None if the mode skipped the exchange."""

    def __init__(self, point: exchange_points.ExchangePoint, started: Any) -> None:
        self._point, self._started = point, started

    def finish(self, *args: Any, **options: Any) -> None:
        self._point.finish(lambda: self._started.finish(*args, **options), (), {})

    def is_ready(self) -> bool:
        return self._started is None or bool(self._started.is_ready())


def _halo(runtime: Any, name: str, dim: Any) -> exchange_points.Halo:
    """icon4py does not know who owns a halo point, so exchange a field that holds each rank's number."""
    if runtime.get_size() == 1:
        return exchange_points.Halo(name, {}, 0)
    owners = np.full(len(runtime._decomposition_info.global_index(dim)), float(runtime.my_rank()))
    runtime.exchange(dim, owners, stream=importlib.import_module(f"{_OWN_PACKAGE}.definitions").BLOCK)
    counts = collections.Counter(owners.astype(int).tolist())
    owned = counts.pop(runtime.my_rank(), 0)
    return exchange_points.Halo(name, dict(counts), 0, owned)


def _time_programs(own: recorder.Recorder) -> None:
    config, metrics, hooks = (
        importlib.import_module(f"gt4py.next.{name}")
        for name in ("config", "instrumentation.metrics", "instrumentation.hooks")
    )
    users_own = config.COLLECT_METRICS_LEVEL > 0
    vars(config)["COLLECT_METRICS_LEVEL"] = max(config.COLLECT_METRICS_LEVEL, metrics.PERFORMANCE)

    @functools.cache
    def region(name: str) -> regions.Region:
        kernel = functools.partial(_note_kernel, own, metrics, trims=not users_own)
        return regions.Around(own.region(name, device=False), _nothing, kernel)

    def around(program, args, offset_provider, enable_jit, kwargs):  # type: ignore[no-untyped-def]
        """GT4Py checks the names of these parameters, and warns of annotations that are not its own."""
        return region(program.__name__)

    hooks.program_call_context.register(around)


def _nothing() -> None:
    pass


def _note_kernel(own: recorder.Recorder, metrics: types.ModuleType, *, trims: bool) -> None:
    """Without a compute metric, as in embedded execution, the whole call counts as compute."""
    found = metrics.get_current_source().metrics if metrics.is_current_source_key_set() else {}
    if (compute := found.get(metrics.COMPUTE_METRIC)) and compute.samples:
        own.note((regions.KERNEL, compute.samples[-1]))
    for metric in found.values() if trims else ():  # GT4Py keeps every sample, which nobody asked it for.
        del metric.samples[_MOST_SAMPLES:]
