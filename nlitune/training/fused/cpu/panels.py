"""The layout of every matrix that the kernels touch.

A matrix is cut into panels of PANEL columns, and stored as an array (panels, rows, PANEL). A
product then reads its operands in the order in which they lie, and nothing needs repacking.
"""

import math

import numpy as np
from numba.core.registry import cpu_target
from numpy.typing import DTypeLike, NDArray

from nlitune.training.fused.layout import round_up

LANES = 8
"""The floats that the elementwise kernels handle at once. Hidden sizes are padded to this."""

PROCESSOR = cpu_target.target_context.codegen().magic_tuple()
"""What Numba compiles for: the platform, the processor's name and its features."""

PANEL = 32 if "+avx512f" in PROCESSOR[2] else 16
"""Two of the processor's widest registers."""

_CACHE_LINE = 64


def matrix_shape(rows: int, columns: int) -> tuple[int, int, int]:
    return round_up(columns, PANEL) // PANEL, rows, PANEL


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> NDArray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def to_panels(table: NDArray) -> NDArray:
    """(rows, columns) -> (panels, rows, PANEL), with zeros in the columns that this adds."""
    rows, columns = table.shape
    matrix = aligned_zeros(*matrix_shape(rows, columns), dtype=table.dtype)
    whole, rest = divmod(columns, PANEL)
    matrix[:whole] = table[:, : whole * PANEL].reshape(rows, whole, PANEL).swapaxes(0, 1)
    matrix[whole:, :, :rest] = table[:, whole * PANEL :]
    return matrix


def from_panels(matrix: NDArray) -> NDArray:
    """(panels, rows, PANEL) -> (rows, panels * PANEL)."""
    return matrix.swapaxes(0, 1).reshape(matrix.shape[1], -1)
