"""Needs an NVIDIA GPU."""

import numpy as np
import pytest

from haloperf.devices import selection
from tests.support import building, launching, reference

pytestmark = pytest.mark.gpu


def device_of(plan):
    selection.choose("cuda", 0)
    return selection.create("cuda", plan, staged=True)


def test_programs_equal_the_numpy_reference():
    plan = building.plan(building.step(levels=12), ranks=3, rank=1, bisections=3)
    reference.assert_programs_match(device_of(plan), plan)


@pytest.mark.parametrize("fields", building.FIELD_KINDS, ids=str)
def test_pack_and_unpack_equal_the_numpy_reference(fields):
    plan = building.plan(ranks=4, bisections=3, **fields)
    reference.assert_halo_copies_match(device_of(plan), plan)


@pytest.mark.parametrize("cfl", ["strided", "flattened"])
def test_the_reduction_covers_its_range_and_no_more(cfl):
    plan = building.plan(building.step(cfl=cfl))
    reference.assert_reduction_matches(device_of(plan), plan)


def test_a_timed_kernel_takes_its_time():
    device = device_of(building.plan(building.step(building.TINY_WORKLOAD), stencils=False))
    launch = device.program(0)
    device.start_timing(21)
    for _ in range(21):
        launch()
    assert np.median(device.take_times()[1]) == pytest.approx(1000e-6, rel=0.2)


def test_results_on_two_ranks_equal_the_cpus_on_one(tmp_path):
    gpu, cpu = (
        launching.stored_run(tmp_path / device, *launching.SMALL, "--mode", "real", "--device", device, ranks=ranks)
        for device, ranks in (("cuda", 2), ("cpu", 1))
    )
    assert gpu["halos_checked"]
    assert gpu["checksum"] == cpu["checksum"]


def test_a_host_bound_step_is_billed_to_python(tmp_path):
    launching.stored_run(tmp_path, "--grid", "R2B1", "--levels", "5", "--device", "cuda", "--steps", "20")
    explanation = launching.json_of("explain", tmp_path)
    assert explanation["causes"]["python"]["s"] > 0.8 * explanation["step_s"]
    assert abs(explanation["causes"]["unexplained"]["s"]) < 0.05 * explanation["step_s"]
