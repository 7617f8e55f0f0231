"""The recorded trials: that docs/replication.md quotes them, and that training repeats them."""

import pytest

from tests.benchmarks.repeat import CELLS, gaps
from tests.replication import GRIDS, MAIN, RESULTS, TABLES, TRIALS, markdown

PAGE = (RESULTS.parents[1] / "docs" / "replication.md").read_text("utf-8")


def test_each_cell_is_recorded_once():
    assert len(MAIN) == 300
    assert set(GRIDS["state"]) == {"COMPLETE"}
    assert set(TRIALS.groupby("study").size()) == {25}
    assert not TRIALS.duplicated(["study", "cell"]).any()
    assert not GRIDS.duplicated(["study", "learning_rate", "hidden_size"]).any()


def test_the_results_stay_small():
    assert sum(file.stat().st_size for file in RESULTS.rglob("*")) < 3_000_000


@pytest.mark.parametrize("table", TABLES)
def test_the_page_quotes_the_trials(table):
    assert f"\n{markdown(table)}\n\n" in PAGE


# The documented tolerance, which the cnn needs on another processor; the dual cell is stable.
@pytest.mark.parametrize(
    ("cell", "loss", "accuracy"),
    [(CELLS[0], 0.1, 0.01), (CELLS[1], 1e-3, 2e-3)],
    ids=["cnn", "dual"],
)
def test_training_a_cell_again_gives_its_recorded_result(shared_data, cell, loss, accuracy):
    found = gaps(*cell, config=shared_data / "nlitune.toml")
    assert found["dev_loss"] <= loss
    assert found["test_accuracy"] <= accuracy
