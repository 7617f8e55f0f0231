import math

from nlitune.search.pruners import Pruner, Scoreboard


def race(pruner, curves, epochs):
    """Run the cells together. Returns the epoch at which each pruned one stopped."""
    board, stopped = Scoreboard(), {}
    for epoch in range(1, epochs + 1):
        running = [cell for cell in range(len(curves)) if cell not in stopped]
        for cell in running:
            board.record(cell, epoch, curves[cell](epoch))
        stopped |= {cell: epoch for cell in running if pruner.should_prune(board, cell, epoch)}
        board.end(stopped)
    return stopped


def ranked(count):
    """Curves that all fall, and of which a lower cell is always better."""
    return [lambda epoch, cell=cell: cell + 1 / epoch for cell in range(count)]


def test_the_median_prunes_the_worse_half_once_and_not_again_each_epoch():
    assert race(Pruner("median", 3), ranked(9), 30) == dict.fromkeys([5, 6, 7, 8], 3)


def test_the_median_needs_a_field_and_spares_ties():
    assert race(Pruner("median", 1), ranked(3), 5) == {}
    assert race(Pruner("median", 1), [lambda _: 1.0] * 6, 5) == {}


def test_a_late_cell_is_judged_against_the_others_at_its_own_epoch():
    board = Scoreboard()
    for cell in range(4):
        for epoch, loss in enumerate([1.0, 0.1], 1):
            board.record(cell, epoch, loss)
    board.end(range(4))
    board.record(4, 1, 0.9)
    assert not Pruner("median", 1).should_prune(board, 4, 1)
    board.record(4, 2, 0.8)
    assert Pruner("median", 1).should_prune(board, 4, 2)


def test_halving_keeps_a_third_at_each_rung():
    assert race(Pruner("halving", 2), ranked(9), 30) == {1: 6, 2: 6} | dict.fromkeys(range(3, 9), 2)


def test_hyperbands_brackets_follow_the_cell_and_start_ever_later():
    assert race(Pruner("hyperband", 1), ranked(9), 30) == {3: 1, 6: 1, 4: 3, 7: 3, 5: 9, 8: 9}


def test_the_board_keeps_the_lowest_loss_and_passes_over_a_replayed_epoch():
    board = Scoreboard()
    for epoch, loss in [(1, 0.5), (2, math.nan), (1, 0.1), (3, 0.7)]:
        board.record(0, epoch, loss)
    assert [board.reached(epoch) for epoch in (1, 2, 3, 4)] == [{0: 0.5}] * 3 + [{}]
