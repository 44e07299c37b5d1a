"""An NVIDIA GPU, through CuPy. All work goes to one stream of the current device."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import cupy
import cupyx
import numpy as np

from haloperf.devices import base, cuda_kernels, cuda_timing, memory, messages
from haloperf.workload.grid import mesh


class CudaDevice:
    """Launches return at once; their times come from events."""

    synchronous = False

    def __init__(self, plan: base.RankPlan, *, staged: bool) -> None:
        self._plan, self._staged = plan, staged
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.stream.use()
        self._memory = cupy.zeros(plan.layout.size + 1, plan.layout.dtype)
        self._stencils = cuda_kernels.Stencils(plan, self._memory)
        self._timer = cuda_timing.LaunchTimer(self.stream)
        self._maximum = cupy.zeros(())

    def program(self, position: int, factors: base.Factors | None = None) -> base.Launch:
        if (stencil := self._plan.stencils.get(position)) is None:
            return self._holding(self._plan.work(position).device_s, factors)
        if factors is None:
            return self._timer.timed(self._stencils.launch(stencil))
        return self._timer.timed(*self._stencils.stretched(stencil, factors))

    def reduction(self, position: int) -> base.Launch:
        work = self._plan.work(position)
        if (field := self._plan.reduced.get(position)) is None or not work.stop:
            return self._holding(work.device_s)
        # CuPy's own reduction, as in icon4py: its slowness on a strided slice is what --cfl shows.
        view = self.array(field)[:, : work.stop]
        parts = [functools.partial(view.max, out=self._maximum)]
        if self._plan.step.cfl != "strided":
            flat = cupy.zeros(view.shape)
            parts = [functools.partial(cupy.copyto, flat, view), functools.partial(flat.max, out=self._maximum)]
        for part in parts:
            part()  # CuPy compiles on first use.
        return self._timer.timed(*parts)

    def empty_launch(self) -> base.Launch:
        return self._holding(0.0)

    def packer(self, sent: messages.Messages) -> base.Packer:
        copy = self._halo_copy(sent, to_buffer=True)

        def bind(buffer: Any, starts: Sequence[int]) -> base.Launch:
            enqueue = copy(buffer, starts)

            def pack() -> None:
                enqueue()
                self.stream.synchronize()  # MPI knows nothing of streams.

            return pack

        return bind

    def unpacker(self, received: messages.Messages) -> base.Unpacker:
        copy = self._halo_copy(received, to_buffer=False)
        return lambda buffer, starts: base.Unpack(copy(buffer, starts))

    def message_buffer(self, size: int) -> Any:
        if not size:
            return np.empty(0, self._memory.dtype)
        if not self._staged:
            return self._unpooled(size)
        cupy.get_default_pinned_memory_pool().free_all_blocks()  # Or a reallocation would find the old block.
        return cupyx.empty_pinned(size, self._memory.dtype)

    @contextlib.contextmanager
    def pinned(self, buffer: base.Values) -> Iterator[None]:
        cupy.cuda.runtime.hostRegister(buffer.ctypes.data, buffer.nbytes, 0)
        yield
        self.stream.synchronize()
        cupy.cuda.runtime.hostUnregister(buffer.ctypes.data)

    def array(self, field: memory.Field) -> Any:
        return field.view(self._memory)

    def labelled(self, label: str, action: base.Launch) -> base.Launch:
        push, pop = cupy.cuda.nvtx.RangePush, cupy.cuda.nvtx.RangePop

        def in_range() -> None:
            push(label)
            action()
            pop()

        return in_range

    def read_back(self) -> object:
        return self._maximum.get()

    def synchronize(self) -> None:
        cupy.cuda.runtime.deviceSynchronize()

    def synchronize_stream(self) -> None:
        self.stream.synchronize()

    def start_timing(self, launches: int) -> None:
        self._timer.start(launches)

    def take_times(self) -> tuple[base.Values, base.Values]:
        return self._timer.take()

    def reset_fields(self) -> None:
        for field in self._plan.layout.fields.values():
            by_level, by_point = field.initial_values(self._plan.subdomain.points[field.dim].global_index)
            target = self.array(field)
            cupy.add(cupy.asarray(by_level[:, None]), cupy.asarray(by_point), out=target)

    def write(self, field: memory.Field, points: mesh.Indices, values: base.Values) -> None:
        self.array(field)[:, cupy.asarray(points)] = cupy.asarray(values.astype(self._memory.dtype))

    def read(self, field: memory.Field, points: mesh.Indices) -> base.Values:
        return np.asarray(self.array(field)[:, cupy.asarray(points)].get())

    def _holding(self, duration_s: float, factors: base.Factors | None = None) -> base.Launch:
        durations = (max(0.0, s - self._timer.overhead_s) for s in base.durations(duration_s, factors))
        return self._timer.timed(
            cuda_kernels.hold(next(durations)) if factors is None else cuda_kernels.holds(durations)
        )

    def _unpooled(self, size: int) -> Any:
        """Allocate outside the pool, so that each buffer is an allocation of its own, as CUDA IPC handles are."""
        with cupy.cuda.using_allocator(None):
            return cupy.empty(size, self._memory.dtype)

    def _halo_copy(self, layout: messages.Messages, *, to_buffer: bool) -> base.Packer:
        """Prepare one kernel, and when staging the copies between its buffer and the host's."""
        if not layout.size:
            return lambda buffer, starts: self.empty_launch()
        kernel = cuda_kernels.copy_halo(self._memory, layout, to_buffer=to_buffer)
        if not self._staged:
            return lambda buffer, starts: self._timer.timed(kernel(buffer))
        on_device, runtime = self._unpooled(layout.size), cupy.cuda.runtime
        direction = runtime.memcpyDeviceToHost if to_buffer else runtime.memcpyHostToDevice

        def copy(host: base.Values, device: Any) -> None:
            ends = host.ctypes.data, device.data.ptr
            runtime.memcpyAsync(*(ends if to_buffer else ends[::-1]), host.nbytes, direction, self.stream.ptr)

        def bind(buffer: base.Values, starts: Sequence[int]) -> base.Launch:
            together = np.ptp(np.subtract(starts, layout.starts)) == 0
            pieces = (
                [(0, starts[0], layout.size)] if together else zip(layout.starts, starts, layout.sizes, strict=True)
            )
            copies: list[base.Launch] = [
                functools.partial(copy, buffer[here : here + size], on_device[there:]) for there, here, size in pieces
            ]
            copies.insert(0 if to_buffer else len(copies), kernel(on_device))
            return self._timer.timed(*copies)

        return bind
