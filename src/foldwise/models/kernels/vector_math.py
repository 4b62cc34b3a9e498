"""float32 functions that LLVM can vectorize, which it cannot do to calls of libm."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from foldwise.utils.jit import compile_fastmath_subkernel, intrinsic

_LOG2_E = np.float32(1 / np.log(2))
_LN_2 = np.float32(np.log(2))
_SQRT_HALF_BITS = np.float32(np.sqrt(0.5)).view(np.int32)
_MANTISSA_BIT_COUNT = 23


@intrinsic
def view_as_float32(_: Any, bits: Any) -> Any:
    """Return the float32 that has the `bits` of an int32. numba's own `view` takes a second to compile."""
    return types.float32(types.int32), lambda _context, builder, _signature, x: builder.bitcast(x[0], ir.FloatType())


@intrinsic
def view_as_int32(_: Any, value: Any) -> Any:
    """Return the bits of the float32 `value`."""
    return types.int32(types.float32), lambda _context, builder, _signature, x: builder.bitcast(x[0], ir.IntType(32))


@compile_fastmath_subkernel
def compute_exp(x: np.float32) -> np.float32:
    """Return e to the power of `x`, which is from -80 to 80, with a relative error of a few millionths."""
    exponent = np.floor(x * _LOG2_E + np.float32(0.5))
    r = x - exponent * _LN_2
    series = np.float32(1 / 24) + r * (np.float32(1 / 120) + r * np.float32(1 / 720))
    series = np.float32(1) + r * (np.float32(1) + r * (np.float32(1 / 2) + r * (np.float32(1 / 6) + r * series)))
    return series * view_as_float32(np.int32((np.int32(exponent) + 127) << _MANTISSA_BIT_COUNT))


@compile_fastmath_subkernel
def compute_log(x: np.float32) -> np.float32:
    """Return the natural logarithm of `x`, which is positive and finite."""
    bits = view_as_int32(x)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BIT_COUNT)
    mantissa = view_as_float32(np.int32(bits - (exponent << _MANTISSA_BIT_COUNT)))
    # log(m) is 2 atanh((m - 1) / (m + 1)), whose series converges quickly for m from 0.71 to 1.41.
    s = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    z = s * s
    series = np.float32(2) + z * (np.float32(2 / 3) + z * (np.float32(2 / 5) + z * np.float32(2 / 7)))
    return np.float32(exponent) * _LN_2 + s * series


@compile_fastmath_subkernel
def sample_uniform(seed: int, index: int) -> np.float32:
    """Return a uniform value below 1 that `seed + index` determines. The hash is Wellons's lowbias32."""
    bits = np.uint32(seed + index)
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B))
    return np.float32(np.int32(bits >> np.uint32(8))) * np.float32(2.0**-24)
