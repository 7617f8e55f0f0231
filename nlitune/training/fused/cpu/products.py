"""Matrix products on panels.

A BLAS repacks both operands on every call, which a step of a few dozen rows cannot repay. These
products also sum every element in one fixed order, whatever else is computed beside it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nlitune.training.fused.cpu.compiling import Matrix, kernel
from nlitune.training.fused.cpu.panels import PANEL
from nlitune.training.fused.cpu.simd import (
    INDEX,
    MATRIX,
    address,
    instruction,
    multiply_add,
    read,
    spread,
    write,
)

TILE_ROWS = 6
"""Six rows of a panel take 12 registers, which leaves AVX2 just enough for the operands."""

BLOCK_ROWS = 192
"""The rows of `a` that stay in the second-level cache while the panels of `b` go by."""

_LINE = ir.VectorType(ir.FloatType(), PANEL)

Terms = Callable[..., Any]


@contextmanager
def _along_rows(builder: ir.IRBuilder, a: Any, rows: list, first: Any, last: Any) -> Iterator:
    """Loop over k, and yield it with pointers to `a[row, k]`."""
    with cgutils.for_range_slice(builder, first, last, INDEX(PANEL)) as (start, _):
        starts = [address(builder, a, row, start) for row in rows]
        left = builder.sub(last, start)
        lanes = builder.select(builder.icmp_signed("<", left, INDEX(PANEL)), left, INDEX(PANEL))
        with cgutils.for_range(builder, lanes) as lane:
            yield builder.add(start, lane.index), [builder.gep(p, [lane.index]) for p in starts]


@contextmanager
def _along_columns(builder: ir.IRBuilder, a: Any, rows: list, first: Any, last: Any) -> Iterator:
    """Loop over k, and yield it with pointers to `a[k, row]`."""
    with cgutils.for_range_slice(builder, first, last, INDEX(1)) as (k, _):
        yield k, [address(builder, a, k, row) for row in rows]


def _tile(terms: Terms) -> Callable[..., None]:
    """The innermost loop: a tile of `out` stays in registers while k runs from first to last."""

    @instruction(types.void, MATRIX, MATRIX, MATRIX, *[types.int64] * 5, types.boolean)
    def tile(builder: ir.IRBuilder, out: Any, a: Any, b: Any, *scalars: ir.Value) -> None:
        top, bottom, column, first, last, accumulate = scalars
        for height in range(1, TILE_ROWS + 1):
            with builder.if_then(
                builder.icmp_signed("==", builder.sub(bottom, top), INDEX(height))
            ):
                rows = [builder.add(top, INDEX(row)) for row in range(height)]
                targets = [address(builder, out, row, column) for row in rows]
                sums = [cgutils.alloca_once_value(builder, _LINE(None)) for _ in rows]
                with builder.if_then(accumulate):
                    for total, target in zip(sums, targets, strict=True):
                        builder.store(read(builder, target, _LINE), total)
                with terms(builder, a, rows, first, last) as (k, factors):
                    line = read(builder, address(builder, b, k, column), _LINE)
                    for total, pointer in zip(sums, factors, strict=True):
                        factor = spread(builder, builder.load(pointer), _LINE)
                        builder.store(
                            multiply_add(builder, factor, line, builder.load(total)), total
                        )
                for total, target in zip(sums, targets, strict=True):
                    write(builder, target, builder.load(total))

    return tile


_plain_tile = _tile(_along_rows)
_transposed_tile = _tile(_along_columns)


@kernel
def multiply(out: Matrix, a: Matrix, b: Matrix, first: int, last: int) -> None:
    """out[first:last] = a[first:last] @ b"""
    for start in range(first, last, BLOCK_ROWS):
        rows = min(BLOCK_ROWS, last - start)
        tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
        # Tiles of even height: one of a row or two would wait on its own sums.
        height, taller = rows // tiles, rows % tiles
        for panel in range(len(b)):
            top = start
            for tile in range(tiles):
                bottom = top + height + (tile < taller)
                _plain_tile(out, a, b, top, bottom, panel * PANEL, 0, b.shape[1], False)
                top = bottom


@kernel
def multiply_transposed(out: Matrix, a: Matrix, b: Matrix, first: int, last: int) -> None:
    """out = a[first:last].T @ b[first:last]"""
    rows = out.shape[1]
    # An empty sum takes one pass too, which writes its zeros.
    for start in range(first, max(last, first + 1), BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, last)
        for panel in range(len(out)):
            for top in range(0, rows, TILE_ROWS):
                bottom = min(top + TILE_ROWS, rows)
                _transposed_tile(out, a, b, top, bottom, panel * PANEL, start, stop, start > first)


@kernel
def transpose(out: Matrix, matrix: Matrix, rows: int) -> None:
    """out[:, :rows] = matrix[:rows].T"""
    for panel in range(len(matrix)):
        for row in range(rows):
            for lane in range(PANEL):
                out[row // PANEL, panel * PANEL + lane, row % PANEL] = matrix[panel, row, lane]
