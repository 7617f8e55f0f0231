"""Reading the tables, and the names that the kernels' signatures use."""

from typing import TypeAlias

import triton
import triton.language as tl
from triton.language import constexpr

Pointer: TypeAlias = tl.tensor
Int: TypeAlias = tl.tensor
Block: TypeAlias = tl.tensor


@triton.jit
def row_of(table: Pointer, index: Block) -> tuple[Block, Block, Block, Block]:
    at = table + index * 4
    return tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3)


@triton.jit
def program(AXIS: constexpr, table: Pointer) -> Int:
    """This program's number, in the table's integer type."""
    return tl.program_id(AXIS).to(table.dtype.element_ty)
