"""Needs the real CuPy and NVRTC, and no GPU."""

import ast
import functools
from pathlib import Path

import cupy
import cupyx
import pytest
from cupy.cuda import nvrtc

from haloperf.devices import cuda_kernels
from haloperf.workload import loading
from tests.support import building

PLANS = [building.plan(building.step(name=name)) for name in loading.BUILT_IN]
STENCILS = sorted({cuda_kernels.stencil_options(stencil) for plan in PLANS for stencil in plan.stencils.values()})


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("options", [(), ("-DREAL=float",), *STENCILS], ids=lambda options: " ".join(options[:6]))
def test_every_kernel_compiles_without_warnings_or_local_memory(architecture, options):
    program = nvrtc.createProgram(cuda_kernels.SOURCE, "kernels.cu", [], [])
    nvrtc.compileProgram(program, [f"-arch={architecture}", *options])
    assert nvrtc.getProgramLog(program).strip("\0") == ""
    assert nvrtc.getCUBIN(program)
    ptx = nvrtc.getPTX(program).decode()
    assert all(
        f".entry {name}(" in ptx
        for name in (["stencil"] if options[1:] else ["copy_halo", "copy_halo_by_point", "hold", "stamp", "stretch"])
    )
    assert "ld.local" not in ptx


def test_every_cupy_name_that_we_use_exists_in_the_real_cupy():
    roots = {"cupy": cupy, "cupyx": cupyx, "runtime": cupy.cuda.runtime}
    used = {
        ast.unparse(node)
        for path in Path(cuda_kernels.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and "(" not in ast.unparse(node)
    }
    names = [name.split(".") for name in used if name.split(".")[0] in roots]
    assert len(names) > 20
    for root, *attributes in names:
        assert functools.reduce(getattr, attributes, roots[root]) is not None
