"""The recorded trials: that docs/replication.md quotes them, and that training repeats them."""

import pytest

from tests.benchmarks.repeat import gaps
from tests.replication import CAP, GRIDS, MAIN, RESULTS, TABLES, TRIALS, markdown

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


# Only cnn needs the documented tolerance. In the other cells rounding has hardly grown.
@pytest.mark.parametrize(
    ("study", "hidden_size", "loss", "accuracy"),
    [
        (f"assin2-cnn-fasttext.e{CAP}", 20, 0.2, 0.03),
        (f"sick-dual-fasttext.e{CAP}", 10, 1e-3, 2e-3),
        ("sick-simple-fasttext.e5", 40, 1e-6, 1e-3),
        ("assin2-concat-fasttext.e5", 20, 1e-6, 1e-3),
    ],
)
def test_training_a_cell_again_gives_its_recorded_result(
    shared_data, study, hidden_size, loss, accuracy
):
    found = gaps(study, hidden_size, config=shared_data / "nlitune.toml")
    assert found["dev_loss"] <= loss
    assert found["test_accuracy"] <= accuracy
