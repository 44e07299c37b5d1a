# mypy: allow-untyped-defs, allow-untyped-calls, disable-error-code="untyped-decorator,misc"
"""Vectors of `LANES` float64 values for Numba kernels, held in registers.

The stencil kernel learns its number of fields at run time. Numba would then vectorise only one field at
a time, through memory, and reach half the bandwidth. The operations are portable LLVM.

Each operation is a Numba intrinsic. It is called with the types of its arguments, and returns its signature and a
function `build`, which emits the instructions for the values `args`.
"""

from typing import Final

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES: Final = 16

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_VALUES_PER_CACHE_LINE = 8


class _VectorType(types.Type):
    """A vector as Numba's type system knows it."""


_vector = _VectorType("haloperf.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, numba_type):
        super().__init__(manager, numba_type, _VECTOR)


def _address(context, builder, array_type, array, index):
    """Emit the address of `array[index]`."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _vector_address(context, builder, array_type, array, index):
    return builder.bitcast(_address(context, builder, array_type, array, index), _VECTOR.as_pointer())


def _from_lanes(builder, values):
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _INT(lane))
    return vector


@intrinsic
def splat(typing, value):
    """Repeat one value in all lanes."""

    def build(context, builder, signature, args):
        return _from_lanes(builder, [args[0]] * LANES)

    return _vector(types.float64), build


@intrinsic
def add(typing, left, right):
    """Add lane by lane."""

    def build(context, builder, signature, args):
        return builder.fadd(*args)

    return _vector(_vector, _vector), build


@intrinsic
def scale(typing, vector, factor):
    """Multiply all lanes by one value."""

    def build(context, builder, signature, args):
        return builder.fmul(args[0], _from_lanes(builder, [args[1]] * LANES))

    return _vector(_vector, types.float64), build


@intrinsic
def load(typing, array, index):
    """Read `array[index : index + LANES]`."""

    def build(context, builder, signature, args):
        return builder.load(_vector_address(context, builder, array, args[0], args[1]), align=8)

    return _vector(array, types.int64), build


@intrinsic
def gather(typing, array, offset, table, index):
    """Read `array[offset + table[index : index + LANES]]`."""

    def build(context, builder, signature, args):
        origin = _address(context, builder, array, args[0], args[1])
        entries = _address(context, builder, table, args[2], args[3])
        places = (builder.load(builder.gep(entries, [_INT(lane)])) for lane in range(LANES))
        return _from_lanes(builder, (builder.load(builder.gep(origin, [place])) for place in places))

    return _vector(array, types.int64, table, types.int64), build


@intrinsic
def store(typing, array, index, vector):
    """Write `array[index : index + LANES]`."""

    def build(context, builder, signature, args):
        builder.store(args[2], _vector_address(context, builder, array, args[0], args[1]), align=8)

    return types.void(array, types.int64, _vector), build


@intrinsic
def stream(typing, array, index, vector):
    """Write past the cache, which saves reading the old values. The address must be 64-byte aligned."""

    def build(context, builder, signature, args):
        write = builder.store(args[2], _vector_address(context, builder, array, args[0], args[1]), align=64)
        write.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))

    return types.void(array, types.int64, _vector), build


@intrinsic
def prefetch(typing, array, index):
    """Ask for the vector at `index` ahead of time. An index out of bounds is harmless."""

    def build(context, builder, signature, args):
        first = _address(context, builder, array, args[0], args[1])
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for lane in range(0, LANES, _VALUES_PER_CACHE_LINE):
            address = builder.bitcast(builder.gep(first, [_INT(lane)]), cgutils.voidptr_t)
            builder.call(function, [address, _INT(0), _INT(3), _INT(1)])  # For reading, into all caches, as data.

    return types.void(array, types.int64), build


@intrinsic
def copy(typing, target, target_index, source, source_index, count):
    """Copy consecutive values with the C library's memcpy."""

    def build(context, builder, signature, args):
        target_address = _address(context, builder, target, args[0], args[1])
        source_address = _address(context, builder, source, args[2], args[3])
        cgutils.raw_memcpy(builder, target_address, source_address, args[4], target.dtype.bitwidth // 8)

    return types.void(target, types.int64, source, types.int64, types.int64), build
