"""The Triton kernels. None uses atomics, and no program reads what another writes in a launch.

Units are cut into tiles of 16, and a tile's 64 gate columns are ordered unit * 4 + (i, f, g, o).
A token is a row of each activation: `x` the inputs, `a` the gates, and `h` and `c` the state
before the token. Row `ends + slot` of `h` and `c` is a sequence's final state.

These tables say where things are:

    trials[trial]         = (first unit, padded width, hidden size, dropout threshold)
    tiles[tile]           = (trial, its first unit, its padded width, where its panels start)
    plan[batch, sequence] = (offset of its word ids, length, first row, slot), longest first
    spans[batch]          = (how many pairs came before it, how many it has)
    clock                 = the batch at hand

Every offset is computed in the tables' integer type, so 64-bit tables reach past 2³¹.
"""

import os

# Fused multiply-adds, which Triton 3.10 no longer makes unasked.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")
