"""One byte for `0 * x`, which is -0.0, 0.0 or NaN.

The codes are 0, 1 and 2, so that the code of a sum of such products is the greatest of theirs.
"""

import math

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Type, Value, ir
from shardwright.ir.types import element_type, scalar_type, shape, tensor
from shardwright.spmd.bits import bitcast


def are_smaller(element: Type) -> bool:
    return isinstance(element, ir.FloatType) and element.width >= 16


def encode(b: Builder, x: Value) -> Value:
    dims, byte, word = shape(x), scalar_type("ui8"), scalar_type(f"i{element_type(x).width}")
    is_positive = b.compare("GE", bitcast(b, x, word), b.full(dims, 0, word))
    is_finite = b.hlo("is_finite", [x], tensor(dims, scalar_type("i1")))
    codes = b.select(is_finite, b.convert(is_positive, byte), b.full(dims, 2, byte))
    # Otherwise the partitioner would send `x` with the cells beside it, and encode it on arrival.
    return b.fence(codes)


def decode(b: Builder, codes: Value, element: Type) -> Value:
    dims, byte = shape(codes), element_type(codes)
    made = b.full(dims, math.nan, element)
    for code, number in enumerate((-0.0, 0.0)):
        is_it = b.compare("EQ", codes, b.full(dims, code, byte))
        made = b.select(is_it, b.full(dims, number, element), made)
    return made
