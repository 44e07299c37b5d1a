"""The CuPy code and the kernel source, on the stand-in."""

import ctypes
import time

import numpy as np
import pytest

from haloperf.devices import messages, selection
from haloperf.errors import InputError
from tests.support import building, reference


def device_of(plan):
    return selection.create("cuda", plan, staged=True)


def test_programs_equal_the_numpy_reference(cupy):
    plan = building.plan(building.step(levels=7), ranks=3, rank=1)
    reference.assert_programs_match(device_of(plan), plan)


@pytest.mark.parametrize("fields", building.FIELD_KINDS, ids=str)
def test_pack_and_unpack_equal_the_numpy_reference(cupy, fields):
    plan = building.plan(ranks=4, **fields)
    reference.assert_halo_copies_match(device_of(plan), plan)


def test_without_its_sync_a_pack_is_caught(cupy, monkeypatch):
    plan = building.plan(ranks=4)
    device = device_of(plan)
    monkeypatch.setenv("STANDIN_SKIP_STREAM_SYNC", "1")
    with pytest.raises(AssertionError, match="not equal"):
        reference.assert_halo_copies_match(device, plan)


@pytest.mark.parametrize("cfl", ["strided", "flattened"])
def test_the_reduction_covers_its_range_and_no_more(cupy, cfl):
    plan = building.plan(building.step(cfl=cfl))
    reference.assert_reduction_matches(device_of(plan), plan)


def test_an_exchange_of_three_fields_with_three_neighbours_is_two_launches(cupy):
    plan = building.plan(ranks=4)
    fields, points = plan.exchanged["X4"], plan.subdomain.points["cell"]
    device, (sent, received) = device_of(plan), (messages.Messages(fields, at) for at in (points.send, points.receive))
    pack = device.packer(sent)(device.message_buffer(sent.size), sent.starts)
    unpack = device.unpacker(received)(device.message_buffer(received.size), received.starts)
    before = cupy.RawKernel.launches
    pack()
    unpack.rest()
    device.synchronize()
    assert unpack.early is None
    assert cupy.RawKernel.launches - before == 2


def test_the_hold_kernel_waits_for_its_duration(cupy):
    from haloperf.devices import cuda_kernels

    launch = cuda_kernels.hold(5e-6)
    readings = ctypes.c_longlong.in_dll(cupy._kernels.library(*launch.func._key), "clock_readings")
    readings.value = 0
    launch.func.run_now(*launch.args)
    assert readings.value == 5001


def test_the_stretch_kernel_multiplies_the_time_since_its_stamp(cupy):
    from haloperf.devices import cuda_kernels

    stamp, stretch, began = (
        cuda_kernels._kernel("stamp"),
        cuda_kernels._kernel("stretch"),
        cupy.asarray(np.zeros(1, int)),
    )
    clocks = [ctypes.c_longlong.in_dll(cupy._kernels.library(*k._key), "clock_readings") for k in (stamp, stretch)]
    clocks[0].value, clocks[1].value = 1000, 1400
    stamp.run_now((1,), (1,), (began,))
    stretch.run_now((1,), (1,), (began, np.float64(2.5)))
    assert clocks[1].value == 2001


@pytest.mark.parametrize("queue", ["empty", "busy"])
def test_a_slow_launch_is_not_billed_to_the_device(cupy, queue):
    cupy._queue.launch_delay_s = 1e-3
    levels = 1 if queue == "empty" else 12
    plan = building.plan(building.step(building.TINY_WORKLOAD, levels=levels), stencils=False)
    device = device_of(plan)
    launch = device.program(0)
    device.start_timing(21)
    for _ in range(21):
        launch()
    device.synchronize()
    assert np.median(device.take_times()[1]) == pytest.approx(1000e-6 * levels / 4, abs=1e-4)


def test_timed_launches_do_not_wait_for_the_device(cupy):
    plan = building.plan(building.step(building.TINY_WORKLOAD, levels=1000), stencils=False)
    device = device_of(plan)
    launch = device.labelled("long", device.program(0))
    device.start_timing(4)
    for _ in range(4):
        launch()
    returned = time.perf_counter()
    starts, _ = device.take_times()
    assert returned < starts[-1]
    assert (cupy.cuda.nvtx.seen, cupy.cuda.nvtx.open) == ({"long"}, [])


def test_each_local_rank_takes_its_own_gpu(cupy, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "2")
    uuids = [selection.choose("auto", rank).gpu.uuid for rank in range(3)]
    assert uuids[0] == uuids[2] != uuids[1]


def test_without_a_gpu_auto_emulates_and_cuda_is_refused(cupy, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "0")
    assert selection.choose("auto", 0).name == "emulated"
    with pytest.raises(InputError, match="needs a GPU"):
        selection.choose("cuda", 0)


def test_an_unusable_gpu_is_an_error_even_for_auto(cupy, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "broken")
    with pytest.raises(InputError, match=r"cannot be used.*cuda13"):
        selection.choose("auto", 0)
