"""Decorators that compile numba kernels, and intrinsics for machine instructions that numba does not expose."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash
from llvmlite import ir
from numba import extending, njit, types

# Callers omit the first argument, the typing context, which the declared signatures cannot express.
intrinsic: Callable[..., Any] = extending.intrinsic

_subkernels: set[Callable[..., Any]] = set()


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` with strict IEEE arithmetic. Kernels release the GIL, so threads run them in parallel."""
    return _compile_with_cache(function, fastmath=False)


def compile_fastmath_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` as a kernel whose sums may be reordered, so that they vectorize. Its inputs must be finite."""
    return _compile_with_cache(function, fastmath=True)


def compile_subkernel(function: Callable[..., Any]) -> Any:
    """Do what `compile_kernel` does for a `function` that only kernels call. Omitting its Python wrapper saves time."""
    return _register_subkernel(function, fastmath=False)


def compile_fastmath_subkernel(function: Callable[..., Any]) -> Any:
    """Do what `compile_fastmath_kernel` does for a `function` that only kernels call."""
    return _register_subkernel(function, fastmath=True)


def compile_inline(function: Callable[..., Any]) -> Any:
    """Compile `function` into each kernel that calls it, with that kernel's arithmetic mode."""
    return njit(inline="always")(function)


def _register_subkernel(function: Callable[..., Any], fastmath: bool) -> Any:
    _subkernels.add(function)
    return extending.register_jitable(error_model="numpy", fastmath=fastmath)(function)


def _compile_with_cache(function: Callable[..., Any], fastmath: bool) -> Any:
    # numba checks only the kernel's own file for changes, and names the cache file after the function.
    function.__qualname__ += f"_{_hash_kernel_dependencies(function.__module__)}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    # numba raises if no cache directory is writable, as in a read-only install. Each process then compiles.
    with suppress(RuntimeError):
        return njit(cache=True, **options)(function)
    return njit(**options)(function)


@functools.cache
def _hash_kernel_dependencies(module_name: str) -> str:
    """Return a hash of this file, and of each file from which the module imports kernels, directly or not."""
    module_names = {__name__}
    for value in vars(sys.modules[module_name]).values():
        if extending.is_jitted(value):
            module_names.add(value.py_func.__module__)
        elif inspect.isfunction(value) and value in _subkernels:
            module_names.add(value.__module__)
    hasher = xxhash.xxh32()
    for name in sorted(module_names - {module_name}):
        hasher.update(Path(inspect.getfile(sys.modules[name])).read_bytes())
        if name != __name__:
            hasher.update(_hash_kernel_dependencies(name).encode())
    return hasher.hexdigest()


def _emit_pointer(context: Any, builder: Any, signature: Any, arguments: Any, position: int, pointee_type: Any) -> Any:
    """Emit a pointer into the array `arguments[position]`, at the flat index `arguments[position + 1]`."""
    array = context.make_array(signature.args[position])(context, builder, arguments[position])
    return builder.bitcast(builder.gep(array.data, [arguments[position + 1]]), pointee_type.as_pointer())


@intrinsic
def prefetch_element(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]` into the CPU cache. An out-of-bounds `index` is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_pointer(context, builder, signature, arguments, 0, ir.IntType(8))
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
        read_access, max_locality, data_cache = int32(0), int32(3), int32(1)
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], function_type)
        builder.call(function, [pointer, read_access, max_locality, data_cache])

    return types.void(array, types.uintp), generate_code


@intrinsic
def load_uint64(_: Any, array: Any, index: Any) -> Any:
    """Load the eight bytes that start at `array[index]`, with any alignment."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, signature, arguments, 0, ir.IntType(64)), align=1)

    return types.uint64(array, types.uintp), generate_code


@intrinsic
def copy_float32x4(_: Any, target: Any, target_index: Any, source: Any, source_index: Any) -> Any:
    """Copy four float32 values from `source.flat[source_index:]` to `target.flat[target_index:]` as one vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type = ir.VectorType(ir.FloatType(), 4)
        values = builder.load(_emit_pointer(context, builder, signature, arguments, 2, vector_type), align=4)
        builder.store(values, _emit_pointer(context, builder, signature, arguments, 0, vector_type), align=4)

    return types.void(target, types.uintp, source, types.uintp), generate_code


@intrinsic(prefer_literal=True)
def add_int32_vector(_: Any, target: Any, target_index: Any, source: Any, source_index: Any, lane_count: Any) -> Any:
    """Add `source.flat[source_index:]` to `target.flat[target_index:]` as one vector of a literal `lane_count`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type = ir.VectorType(ir.IntType(32), lane_count.literal_value)
        pointer = _emit_pointer(context, builder, signature, arguments, 0, vector_type)
        values = builder.load(_emit_pointer(context, builder, signature, arguments, 2, vector_type), align=4)
        builder.store(builder.add(builder.load(pointer, align=4), values), pointer, align=4)

    return types.void(target, types.uintp, source, types.uintp, lane_count), generate_code
