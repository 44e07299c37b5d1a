"""The queue's arithmetic, on a fake clock."""

import pytest

from haloperf.devices import emulated
from haloperf.replay import timed_loop
from tests.support import building


@pytest.fixture
def queue():
    clock = building.FakeClock()
    plan = building.plan(building.step(building.TINY_WORKLOAD), stencils=False)
    return clock, emulated.EmulatedDevice(plan, staged=True, clock=clock)


@pytest.mark.parametrize(("middle", "step_us"), [("nothing", 100 + 1000 + 300), ("sync", 100 + 1000 + 200 + 300)])
def test_host_time_is_hidden_until_a_sync_drains_the_queue(queue, middle, step_us):
    clock, device = queue
    between = device.synchronize if middle == "sync" else timed_loop.nothing
    script = [(100e-6, device.program(0)), (0, between), (200e-6, device.program(2)), (0, device.synchronize)]
    marks = timed_loop.record(script, 2, clock)
    assert len(marks) == 9
    assert marks[4] - marks[0] == pytest.approx(step_us * 1e-6, abs=2e-7)
    assert marks[8] - marks[4] == pytest.approx(step_us * 1e-6, abs=2e-7)
    assert device.take_times()[1] == pytest.approx([1000e-6, 300e-6] * 2)


def test_a_slow_host_leaves_the_device_idle(queue):
    clock, device = queue
    marks = timed_loop.record([(500e-6, device.program(2))], 3, clock)
    assert device.take_times()[0] - marks[0] == pytest.approx([500e-6, 1000e-6, 1500e-6], abs=2e-7)


def test_staging_adds_its_copy_to_a_pack():
    assert emulated.packing_s(1_000_000, staged=False) == pytest.approx(5e-6 + 5e-6)
    assert emulated.packing_s(1_000_000, staged=True) == pytest.approx(10e-6 + 10e-6 + 40e-6)
