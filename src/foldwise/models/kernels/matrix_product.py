"""A float32 matrix product whose result does not depend on how its rows and columns are divided among threads.

BLAS rounds an element differently according to the shape of the call, and training amplifies that. Here every element
is one chain of multiply-adds, in order. The blocking follows Goto and van de Geijn (2008): a tile of the product stays
in registers while a packed panel of the right matrix streams past.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from foldwise.utils.jit import compile_inline, compile_kernel, intrinsic

# A tile takes twelve vector registers.
_TILE_HEIGHT, _TILE_WIDTH = 6, 32 if binding.get_host_cpu_features().get("avx512f") else 16
# A packed block fits in the L2 cache.
_BLOCK_DEPTH, _BLOCK_WIDTH = 256, 256
_FLOAT_BYTES = 4
_VECTOR_TYPE = ir.VectorType(ir.FloatType(), _TILE_WIDTH)


def _emit_pointer(builder: Any, matrix: Any, row: Any, column: Any, pointee_type: Any) -> Any:
    """Emit a pointer to the element (`row`, `column`) of `matrix`, which may have any strides."""
    row_stride, column_stride = cgutils.unpack_tuple(builder, matrix.strides)
    offset = builder.add(builder.mul(row, row_stride), builder.mul(column, column_stride))
    address = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset])
    return builder.bitcast(address, pointee_type.as_pointer())


def _get_matrices(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> list[Any]:
    return [context.make_array(signature.args[index])(context, builder, arguments[index]) for index in range(count)]


@intrinsic
def _erase_layout(_: Any, matrix: Any) -> Any:
    """Return `matrix` with a type that allows any strides, so that one compiled function serves every layout."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        context.nrt.incref(builder, matrix, arguments[0])
        return arguments[0]

    return matrix.copy(layout="A")(matrix), generate_code


@intrinsic
def _copy_tile_row(_: Any, source: Any, panels: Any, row: Any, column: Any, panel_row: Any) -> Any:
    """Copy `_TILE_WIDTH` contiguous values from `source[row, column:]` to `panels[panel_row]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, panels = _get_matrices(context, builder, signature, arguments, 2)
        row, column, panel_row = arguments[2:]
        values = builder.load(_emit_pointer(builder, source, row, column, _VECTOR_TYPE), align=_FLOAT_BYTES)
        builder.store(values, _emit_pointer(builder, panels, panel_row, row.type(0), _VECTOR_TYPE), align=_FLOAT_BYTES)

    return types.void(source, panels, types.intp, types.intp, types.intp), generate_code


@intrinsic
def _multiply_tile(_: Any, left: Any, panels: Any, output: Any, position: Any) -> Any:
    """Compute one tile of `output`.

    `position` has the tile's first row in `left`, its first column in `left`, the depth, its first row in `panels`,
    and its first row and column in `output`. After the first column of `left`, the sums continue from `output`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, panels, output = _get_matrices(context, builder, signature, arguments, 3)
        row, first_term, depth, panel_row, output_row, output_column = cgutils.unpack_tuple(builder, arguments[3])
        integer = row.type
        # Past the last row of `left`, a tile computes and stores that row again.
        last_offset = builder.sub(builder.sub(builder.extract_value(left.shape, 0), row), integer(1))
        offsets = [
            builder.select(builder.icmp_signed("<", last_offset, integer(offset)), last_offset, integer(offset))
            for offset in range(_TILE_HEIGHT)
        ]
        targets = [
            _emit_pointer(builder, output, builder.add(output_row, offset), output_column, _VECTOR_TYPE)
            for offset in offsets
        ]
        sums = [cgutils.alloca_once_value(builder, _VECTOR_TYPE(None)) for _ in offsets]
        with builder.if_then(builder.icmp_signed(">", first_term, integer(0))):
            for total, target in zip(sums, targets, strict=True):
                builder.store(builder.load(target, align=_FLOAT_BYTES), total)

        function_type = ir.FunctionType(_VECTOR_TYPE, [_VECTOR_TYPE] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.fmuladd.v{_TILE_WIDTH}f32")
        first_lane = ir.VectorType(ir.IntType(32), _TILE_WIDTH)(None)
        panel = _emit_pointer(builder, panels, panel_row, integer(0), _VECTOR_TYPE)
        with cgutils.for_range(builder, depth) as loop:
            right = builder.load(builder.gep(panel, [loop.index]), align=_FLOAT_BYTES)
            term = builder.add(first_term, loop.index)
            for total, offset in zip(sums, offsets, strict=True):
                factor = builder.load(_emit_pointer(builder, left, builder.add(row, offset), term, ir.FloatType()))
                factors = builder.insert_element(_VECTOR_TYPE(ir.Undefined), factor, ir.IntType(32)(0))
                factors = builder.shuffle_vector(factors, factors, first_lane)
                builder.store(builder.call(multiply_add, [factors, right, builder.load(total)]), total)
        for total, target in zip(sums, targets, strict=True):
            builder.store(builder.load(total), target, align=_FLOAT_BYTES)

    return types.void(left, panels, output, types.UniTuple(types.intp, 6)), generate_code


@compile_kernel
def _pack_panels(block: np.ndarray, panels: np.ndarray) -> None:
    """Copy each `_TILE_WIDTH` columns of `block` to the next `len(block)` rows of `panels`, padded with zeros."""
    depth, width = block.shape
    copied_count = width // _TILE_WIDTH if block.strides[1] == _FLOAT_BYTES else 0
    for row in range(depth):
        for panel in range(copied_count):
            _copy_tile_row(block, panels, row, panel * _TILE_WIDTH, panel * depth + row)
    if width % _TILE_WIDTH:
        for row in range(width // _TILE_WIDTH * depth, (width // _TILE_WIDTH + 1) * depth):
            for lane in range(_TILE_WIDTH):
                panels[np.uintp(row), lane] = 0
    for column in range(copied_count * _TILE_WIDTH, width):
        first_row, column_lane = column // _TILE_WIDTH * depth, np.uintp(column % _TILE_WIDTH)
        for row in range(depth):
            panels[np.uintp(first_row + row), column_lane] = block[row, np.uintp(column)]


@compile_kernel
def _multiply_strided(left: np.ndarray, right: np.ndarray, output: np.ndarray) -> None:
    term_count, column_count = right.shape
    panel_count = (min(column_count, _BLOCK_WIDTH) + _TILE_WIDTH - 1) // _TILE_WIDTH
    panels = np.empty((panel_count * min(term_count, _BLOCK_DEPTH), _TILE_WIDTH), np.float32)
    edge_tile = np.zeros((_TILE_HEIGHT, _TILE_WIDTH), np.float32)
    for block_start in range(0, column_count if len(left) else 0, _BLOCK_WIDTH):
        block_stop = min(block_start + _BLOCK_WIDTH, column_count)
        for term in range(0, max(term_count, 1), _BLOCK_DEPTH):
            depth = min(_BLOCK_DEPTH, term_count - term)
            _pack_panels(right[term : term + depth, block_start:block_stop], panels)
            for row in range(0, len(left), _TILE_HEIGHT):
                for column in range(block_start, block_stop, _TILE_WIDTH):
                    panel_row = (column - block_start) // _TILE_WIDTH * depth
                    if column + _TILE_WIDTH <= block_stop:
                        _multiply_tile(left, panels, output, (row, term, depth, panel_row, row, column))
                        continue
                    height, width = min(_TILE_HEIGHT, len(left) - row), block_stop - column
                    for offset in range(height if term else 0):
                        for lane in range(width):
                            edge_tile[offset, lane] = output[row + offset, column + lane]
                    _multiply_tile(left, panels, edge_tile, (row, term, depth, panel_row, 0, 0))
                    for offset in range(height):
                        for lane in range(width):
                            output[row + offset, column + lane] = edge_tile[offset, lane]


@compile_inline
def multiply_matrices(left: np.ndarray, right: np.ndarray, output: np.ndarray) -> None:
    """Overwrite `output`, whose rows must be contiguous, with `left @ right`. Those two may have any strides."""
    _multiply_strided(_erase_layout(left), _erase_layout(right), _erase_layout(output))
