import numpy as np
import pytest

from haloperf.devices import cpu
from tests.support import building, reference


@pytest.mark.parametrize(("name", "levels"), [("icon-2025", 7), ("icon-2026", 1)])
def test_programs_equal_the_numpy_reference(name, levels):
    plan = building.plan(building.step(name=name, levels=levels), ranks=3, rank=1)
    reference.assert_programs_match(cpu.CpuDevice(plan), plan)


@pytest.mark.parametrize("fields", building.FIELD_KINDS, ids=str)
@pytest.mark.parametrize("bisections", [1, 3])  # Halos of single points, and of long runs.
def test_pack_and_unpack_equal_the_numpy_reference(fields, bisections):
    plan = building.plan(ranks=4, bisections=bisections, **fields)
    reference.assert_halo_copies_match(cpu.CpuDevice(plan), plan)


@pytest.mark.parametrize("cfl", ["strided", "flattened"])
def test_the_reduction_covers_its_range_and_no_more(cfl):
    plan = building.plan(building.step(cfl=cfl))
    reference.assert_reduction_matches(cpu.CpuDevice(plan), plan)


def test_values_stay_bounded_and_away_from_slow_denormals():
    plan = building.plan()
    device = cpu.CpuDevice(plan)
    device.reset_fields()
    for launch in [device.program(position) for position in plan.stencils] * 200:
        launch()
    written = {field for stencil in plan.stencils.values() for field in stencil.outputs}
    values = np.concatenate([reference.whole(device, plan, field).ravel() for field in written])
    assert 1e-6 < values.min() < values.max() < 1
