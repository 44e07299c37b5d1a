"""Needs the real CuPy and NVRTC, and no GPU. Only the tests import CuPy, so that the file is collected without it."""

import ast
import functools
import importlib
from pathlib import Path

import pytest

import haloperf.devices
from haloperf.workload import loading
from tests.support import building

pytestmark = pytest.mark.cuda

each_architecture = pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])


@pytest.fixture
def cuda_kernels():
    return importlib.import_module("haloperf.devices.cuda_kernels")


def assert_compiles(source, architecture, options, kernels):
    """Require that NVRTC builds the kernels without a warning, and that none of them uses local memory."""
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    nvrtc.compileProgram(program, [f"-arch={architecture}", *options])
    assert nvrtc.getProgramLog(program).strip("\0") == "", options
    assert nvrtc.getCUBIN(program), options
    ptx = nvrtc.getPTX(program).decode()
    for name in kernels:
        assert f".entry {name}(" in ptx, options
    assert "ld.local" not in ptx, options


@each_architecture
@pytest.mark.parametrize("options", [(), ("-DREAL=float",)], ids=["double", "float"])
def test_the_copying_and_timing_kernels_compile(cuda_kernels, architecture, options):
    kernels = ["copy_halo", "copy_halo_by_point", "hold", "stamp", "stretch"]
    assert_compiles(cuda_kernels.SOURCE, architecture, options, kernels)


@each_architecture
def test_every_stencil_of_the_built_in_workloads_compiles(cuda_kernels, architecture):
    variants = set()
    for name in loading.BUILT_IN:
        stencils = building.plan(building.step(name=name)).stencils.values()
        variants.update(cuda_kernels.stencil_options(stencil) for stencil in stencils)
    assert variants
    for options in sorted(variants):
        assert_compiles(cuda_kernels.SOURCE, architecture, options, ["stencil"])


def test_every_cupy_name_that_we_use_exists_in_the_real_cupy():
    import cupy
    import cupyx

    roots = {"cupy": cupy, "cupyx": cupyx, "runtime": cupy.cuda.runtime}
    used = {
        ast.unparse(node)
        for path in Path(haloperf.devices.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and "(" not in ast.unparse(node)
    }
    names = [name.split(".") for name in used if name.split(".")[0] in roots]
    assert len(names) > 20
    for root, *attributes in names:
        assert functools.reduce(getattr, attributes, roots[root]) is not None
