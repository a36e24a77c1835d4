"""One embedding as a single vector value inside kernels, with arithmetic on all its columns at once.

Left to itself, the compiler vectorises loops this short well on some processors and very badly on others.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from graphtide.compiled.kernels import inlined

LANES = 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LOG_2 = math.log(2)
_FLAGS = ("reassoc", "contract", "nsz")

# Callers leave out an intrinsic's first parameter, which numba's own annotations do not say.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """A number stands for itself in every lane."""
    if kind == _LANES:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The lanes that start `offset` numbers into an array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_LANES(array, offset), build) if _holds_lanes(array) else None


@intrinsic
def save(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return (types.void(array, offset, _LANES), build) if _holds_lanes(array) else None


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(add, [ir.FloatType()(0), arguments[0]], fastmath=_FLAGS)

    return types.float32(_LANES), build


@intrinsic
def if_above(_: Any, value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` if `value` > `bound`, else `otherwise`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, *choices = (
            _vector(context, builder, *each) for each in zip(arguments, signature.args, strict=True)
        )
        return builder.select(builder.fcmp_ordered(">", left, right), *choices)

    return _LANES(value, bound, then, otherwise), build


@intrinsic
def _bits(_: Any, lanes: Any) -> Any:
    """Each lane's bits, read as an integer."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(builder.bitcast(arguments[0], ir.VectorType(ir.IntType(32), LANES)), _VECTOR)

    return _LANES(_LANES), build


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = (
                _vector(context, builder, *each) for each in zip(arguments, signature.args, strict=True)
            )
            return getattr(builder, instruction)(*operands, flags=_FLAGS)

        return _LANES(left, right), build

    @overload(operation, strict=False, jit_options={"forceinline": True})
    def _(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@inlined
def rough_log(value: Any) -> Any:
    """At most 0.06 too low: a float's bits are its exponent, and then a straight line to the next."""
    return (_bits(value) * 2.0**-23 - 127) * _LOG_2


@inlined
def tanh(value: Any) -> Any:
    """Lambert's continued fraction for half the argument, then the doubling rule: exact to float32."""
    half = if_above(value, 9, 4.5, if_above(-9, value, -4.5, value * 0.5))
    square = half * half
    of_half = half * (135135 + square * (17325 + square * (378 + square)))
    divisor = 135135 + square * (62370 + square * (3150 + square * 28))
    return 2 * of_half * divisor / (divisor * divisor + of_half * of_half)
