"""An LSTM over a tree of prefixes, forward and backward. docs/engine.md derives both."""

from typing import NamedTuple

from nlitune.training.fused.cpu.compiling import Matrix, kernel
from nlitune.training.fused.cpu.panels import LANES, PANEL
from nlitune.training.fused.cpu.prefix_tree import Tree
from nlitune.training.fused.cpu.products import multiply
from nlitune.training.fused.cpu.simd import add, load, prefetch, sigmoid, splat, store, tanh

# The gates of LANES units lie side by side: unit u's start at column 4 * u.
INPUT, FORGET, CANDIDATE, OUTPUT = range(0, 4 * LANES, LANES)
# A level's rows are too few for the processor to predict, so the loops ask for the next columns.
NEXT_GATES, NEXT_UNITS = 4 * LANES, 2 * LANES


class Nodes(NamedTuple):
    """What the forward pass leaves for the backward pass, a row for each node."""

    hidden: Matrix  # h
    cells: Matrix  # c
    previous: Matrix  # the parent's h
    squashed: Matrix  # tanh(c); the backward pass reuses it for the gradient of `previous`
    gates: Matrix  # i, f, g, o; the backward pass leaves the gradient of their arguments


@kernel
def forward(tree: Tree, projected: Matrix, recurrent: Matrix, nodes: Nodes) -> None:
    """Fill in a tree's nodes. `projected` is its input times the input weights."""
    levels, parents, inputs = tree
    hidden, cells, previous, squashed, gates = nodes
    units, base = len(gates) * PANEL // 4, levels[0]
    for level in range(len(levels) - 1):
        first, last = levels[level], levels[level + 1]
        recurs = parents[first - base] != 0  # the zero state needs no product
        if recurs:
            for unit in range(0, units, LANES):
                for node in range(first, last):
                    store(previous, node, unit, load(hidden, parents[node - base], unit))
            multiply(gates, previous, recurrent, first, last)
        for unit in range(0, units, LANES):
            at = 4 * unit
            for node in range(first, last):
                word = inputs[node - base]
                prefetch(projected, word, at + NEXT_GATES + INPUT)
                prefetch(projected, word, at + NEXT_GATES + CANDIDATE)
                prefetch(cells, node, unit + NEXT_UNITS)
                prefetch(squashed, node, unit)
                prefetch(hidden, node, unit)
                i, f = load(projected, word, at + INPUT), load(projected, word, at + FORGET)
                g, o = load(projected, word, at + CANDIDATE), load(projected, word, at + OUTPUT)
                if recurs:
                    i = i + load(gates, node, at + INPUT)
                    f = f + load(gates, node, at + FORGET)
                    g = g + load(gates, node, at + CANDIDATE)
                    o = o + load(gates, node, at + OUTPUT)
                i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
                store(gates, node, at + INPUT, i)
                store(gates, node, at + FORGET, f)
                store(gates, node, at + CANDIDATE, g)
                store(gates, node, at + OUTPUT, o)
                store(cells, node, unit, f * load(cells, parents[node - base], unit) + i * g)
            # A loop of its own, so that the processor overlaps the tanh of several nodes.
            for node in range(first, last):
                s = tanh(load(cells, node, unit))
                store(squashed, node, unit, s)
                store(hidden, node, unit, load(gates, node, at + OUTPUT) * s)


@kernel
def backward(
    tree: Tree,
    recurrent_transposed: Matrix,
    nodes: Nodes,
    d_hidden: Matrix,
    d_cells: Matrix,
    d_projected: Matrix,
) -> None:
    """Carry the gradients of h and c to the tree's roots, and add to that of `projected`."""
    levels, parents, inputs = tree
    _, cells, _, squashed, gates = nodes
    units, base = len(gates) * PANEL // 4, levels[0]
    one = splat(1.0)
    for level in range(len(levels) - 2, -1, -1):
        first, last = levels[level], levels[level + 1]
        for unit in range(0, units, LANES):
            at = 4 * unit
            for node in range(first, last):
                parent, word = parents[node - base], inputs[node - base]
                prefetch(gates, node, at + NEXT_GATES + INPUT)
                prefetch(gates, node, at + NEXT_GATES + CANDIDATE)
                prefetch(d_projected, word, at + NEXT_GATES + INPUT)
                prefetch(d_projected, word, at + NEXT_GATES + CANDIDATE)
                i, f = load(gates, node, at + INPUT), load(gates, node, at + FORGET)
                g, o = load(gates, node, at + CANDIDATE), load(gates, node, at + OUTPUT)
                s, dh = load(squashed, node, unit), load(d_hidden, node, unit)
                dc = load(d_cells, node, unit) + dh * o * (one - s * s)
                add(d_cells, parent, unit, dc * f)
                di = dc * g * i * (one - i)
                df = dc * load(cells, parent, unit) * f * (one - f)
                dg = dc * i * (one - g * g)
                do = dh * s * o * (one - o)
                store(gates, node, at + INPUT, di)
                store(gates, node, at + FORGET, df)
                store(gates, node, at + CANDIDATE, dg)
                store(gates, node, at + OUTPUT, do)
                add(d_projected, word, at + INPUT, di)
                add(d_projected, word, at + FORGET, df)
                add(d_projected, word, at + CANDIDATE, dg)
                add(d_projected, word, at + OUTPUT, do)
        if parents[first - base] != 0:
            multiply(squashed, gates, recurrent_transposed, first, last)
            for unit in range(0, units, LANES):
                for node in range(first, last):
                    add(d_hidden, parents[node - base], unit, load(squashed, node, unit))


@kernel
def clear(matrix: Matrix, rows: int) -> None:
    """matrix[:rows] = 0"""
    for panel in range(len(matrix)):
        for row in range(rows):
            for lane in range(0, PANEL, LANES):
                store(matrix, row, panel * PANEL + lane, splat(0.0))
