"""Timing icon4py's exchanges and GT4Py's programs. Neither package is a dependency of haloperf."""

import collections
import functools
import importlib
import math
import sys
import types
import typing
from collections.abc import Container
from typing import Any

import numpy as np

from haloperf.calls import facts
from haloperf.errors import InputError
from haloperf.recording import exchange_points, recorder, regions

_DIMS = {"cell": "CellDim", "edge": "EdgeDim", "vertex": "VertexDim"}
_MOST_METRIC_SAMPLES = 1000
_DECOMPOSITION_PACKAGE = "icon4py.model.common.decomposition"


def attach(recording: recorder.Recorder, runtime: Any) -> None:
    """Time an exchange runtime and all of GT4Py's programs. Collective.

    The runtime's methods are replaced in place, so that it keeps its type and all who already hold it are covered.
    """
    if not all(hasattr(runtime, name) for name in ("start", "exchange", "my_rank", "get_size")):
        raise InputError(
            f"wrap_icon4py takes the exchange runtime of icon4py 0.2 or later, and got {type(runtime).__name__}. "
            "For an older one, wrap exchange_and_wait with wrap_exchange."
        )
    rank_count = recording.state.peers.size
    if runtime.get_size() != rank_count:
        raise InputError(
            f"icon4py exchanges between {runtime.get_size()} ranks, and the communicator has {rank_count}. "
            "Call haloperf.use_communicator(process_props.comm) first."
        )
    is_attached = "start" in vars(runtime)
    if not is_attached:
        timed_runtime = _TimedRuntime(recording, runtime)
        runtime.start = timed_runtime.start
        runtime.exchange = timed_runtime.exchange
    if not recording.uses_gt4py_metrics:
        _time_programs(recording)
        recording.libraries += ["gt4py", "icon4py-common"]


class _TimedRuntime:
    """Stands for the runtime's two methods. Each line of the model that calls one becomes an exchange point."""

    def __init__(self, recording: recorder.Recorder, runtime: Any) -> None:
        self._recording = recording
        self._start = runtime.start
        self._exchange = runtime.exchange
        self._point_by_call_site: dict[object, exchange_points.ExchangePoint] = {}
        dimensions = importlib.import_module("icon4py.model.common.dimension")
        self._halos = {}
        for name, attribute in _DIMS.items():
            dim = getattr(dimensions, attribute)
            self._halos[dim] = _find_halo(runtime, name, dim)
        recording.owned_cells = self._halos[dimensions.CellDim].owned

    def exchange(self, dim: Any, *fields: Any, **options: Any) -> None:
        self._point_of_caller(dim, fields).whole(self._exchange, (dim, *fields), options)

    def start(self, dim: Any, *fields: Any, **options: Any) -> Any:
        if self._recording.state.in_exchange:
            return self._start(dim, *fields, **options)
        point = self._point_of_caller(dim, fields)
        return _TimedResult(point, point.start(self._start, (dim, *fields), options))

    def _point_of_caller(self, dim: Any, fields: tuple[Any, ...]) -> exchange_points.ExchangePoint:
        """Return the point of the model's line that called `start` or `exchange`, past icon4py's own wrappers."""
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_DECOMPOSITION_PACKAGE):
            frame = frame.f_back
        call_site = (frame.f_code, frame.f_lasti, dim, len(fields))
        point = self._point_by_call_site.get(call_site)
        if point is None:
            point = self._new_point(frame.f_code.co_name, dim, fields)
            self._point_by_call_site[call_site] = point
        return point

    def _new_point(self, function_name: str, dim: Any, fields: tuple[Any, ...]) -> exchange_points.ExchangePoint:
        """Make a point that is named after the calling function and the dimension."""
        arrays = [getattr(field, "ndarray", field) for field in fields]
        bytes_per_point = sum(array.nbytes // max(1, len(array)) for array in arrays)
        halo = self._halos[dim]._replace(bytes_per_point=bytes_per_point)
        name = _unused_name(f"{function_name.strip('_<>')}.{halo.dim}", self._recording.points)
        point = exchange_points.ExchangePoint(self._recording.state, name, halo)
        self._recording.points[name] = point
        if forwarder := self._recording.state.forwarder:
            levels = tuple(math.prod(array.shape[1:]) for array in arrays)
            forwarder.fact(facts.Halo(name, typing.cast(Any, halo.dim), levels, self._recording.owned_cells))
        return point


class _TimedResult:
    """Stands for icon4py's ExchangeResult. `result` is the real one, or None if the mode skipped the exchange."""

    def __init__(self, point: exchange_points.ExchangePoint, result: Any) -> None:
        self._point = point
        self._result = result

    def finish(self, *args: Any, **options: Any) -> None:
        self._point.finish(lambda: self._result.finish(*args, **options), (), {})

    def is_ready(self) -> bool:
        return self._result is None or bool(self._result.is_ready())


def _unused_name(stem: str, taken: Container[str]) -> str:
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def _find_halo(runtime: Any, name: str, dim: Any) -> exchange_points.Halo:
    """Find out who sends how many points of a dimension. Collective.

    icon4py does not know who owns a halo point, so this exchanges a field that holds each rank's number.
    """
    if runtime.get_size() == 1:
        return exchange_points.Halo(name, receives={}, bytes_per_point=0)
    point_count = len(runtime._decomposition_info.global_index(dim))
    owners = np.full(point_count, float(runtime.my_rank()))
    definitions = importlib.import_module(f"{_DECOMPOSITION_PACKAGE}.definitions")
    runtime.exchange(dim, owners, stream=definitions.BLOCK)
    points_by_owner = collections.Counter(owners.astype(int).tolist())
    owned = points_by_owner.pop(runtime.my_rank(), 0)
    return exchange_points.Halo(name, receives=dict(points_by_owner), bytes_per_point=0, owned=owned)


def _time_programs(recording: recorder.Recorder) -> None:
    """Switch GT4Py's metrics on, and put a region around every call of a program."""
    config: Any = importlib.import_module("gt4py.next.config")
    metrics = importlib.import_module("gt4py.next.instrumentation.metrics")
    hooks = importlib.import_module("gt4py.next.instrumentation.hooks")
    user_collects_metrics = config.COLLECT_METRICS_LEVEL > 0
    config.COLLECT_METRICS_LEVEL = max(config.COLLECT_METRICS_LEVEL, metrics.PERFORMANCE)
    note_kernel = functools.partial(_note_kernel, recording.state.note, metrics, trim=not user_collects_metrics)

    @functools.cache
    def region(name: str) -> regions.Region:
        return regions.Around(recording.region(name, device=False), begin=lambda: None, end=note_kernel)

    def around(program, args, offset_provider, enable_jit, kwargs):  # type: ignore[no-untyped-def]
        """GT4Py checks the names of these parameters, and warns of annotations that are not its own."""
        # icon4py's driver may set the level in every step.
        config.COLLECT_METRICS_LEVEL = max(config.COLLECT_METRICS_LEVEL, metrics.PERFORMANCE)
        return region(program.__name__)

    hooks.program_call_context.register(around)


def _note_kernel(note: regions.Note, metrics: types.ModuleType, *, trim: bool) -> None:
    """Note how long the current program's kernels took.

    If GT4Py has no compute metric, as in embedded execution, nothing is noted and the whole call counts as compute.
    """
    if not metrics.is_current_source_key_set():
        return
    program_metrics = metrics.get_current_source().metrics
    compute = program_metrics.get(metrics.COMPUTE_METRIC)
    if compute and compute.samples:
        note((regions.KERNEL_DURATION, compute.samples[-1]))
    if trim:
        # GT4Py keeps every sample, so memory would grow for metrics that the user never asked for.
        for metric in program_metrics.values():
            del metric.samples[_MOST_METRIC_SAMPLES:]
