"""A function for py2fgen to export. Converting its argument takes 3 ms, as a stand-in for many large fields."""

import time

from icon4py.tools import py2fgen
from mpi4py import MPI


def slow_mapping(annotation, descriptor):
    def convert(value, ffi):
        time.sleep(0.003)
        return value[0][0]

    return convert


@py2fgen.export(
    param_descriptors={
        "milliseconds": py2fgen.ArrayParamDescriptor(
            rank=1, dtype=py2fgen.INT32, memory_space=py2fgen.MemorySpace.HOST, is_optional=False
        )
    },
    annotation_mapping_hook=slow_mapping,
)
def solve(milliseconds: int) -> None:
    time.sleep(milliseconds / 1e3)
    MPI.COMM_WORLD.Barrier()
