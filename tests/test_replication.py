"""The recorded trials: that docs/replication.md quotes them, and that training repeats them."""

import pandas as pd
import pytest

from tests.benchmarks.repeat import RATE, gaps
from tests.replication import (
    CAP,
    GRIDS,
    MAIN,
    RESULTS,
    TABLES,
    TRIALS,
    ablations,
    fine_tuned,
    five_seeds,
    markdown,
)

PAGE = (RESULTS.parents[1] / "docs" / "replication.md").read_text("utf-8") + "\n"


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


@pytest.mark.parametrize(
    ("table", "folder"),
    [(five_seeds, "sick2014"), (ablations, "sick2014"), (fine_tuned, "transformer")],
)
def test_each_folder_of_results_quotes_its_trials(table, folder):
    assert f"\n{markdown(table)}\n\n" in (RESULTS / folder / "README.md").read_text("utf-8")


def test_the_readme_quotes_the_five_seeds():
    rows = markdown(five_seeds).split("\n", 1)[1]
    assert f"\n{rows}\n\n" in (RESULTS.parents[1] / "README.md").read_text("utf-8")


# Study, hidden size, and the tolerances in any epoch's training loss and in test accuracy.
# Rounding grows fastest in cnn, so its cell is a short one. In the others it has hardly grown.
REPEATED = [
    ("assin2-cnn-fasttext.e5", 20, 0.013, 0.03),
    (f"sick-dual-fasttext.e{CAP}", 10, 1e-3, 2e-3),
    ("sick-simple-fasttext.e5", 40, 1e-6, 1e-3),
    ("assin2-concat-fasttext.e5", 20, 1e-6, 1e-3),
]


@pytest.mark.parametrize(("study", "hidden_size", "loss", "accuracy"), REPEATED)
def test_training_a_cell_again_gives_its_recorded_result(
    shared_data, study, hidden_size, loss, accuracy
):
    found = gaps(study, hidden_size, config=shared_data / "nlitune.toml")
    assert found["train_loss"] <= loss
    assert found["dev_loss"] <= 2 * loss
    assert found["test_accuracy"] <= accuracy


def test_no_other_learning_rate_would_pass_for_those_cells():
    curves = pd.read_csv(RESULTS / "curves.csv.xz")
    for study, hidden_size, loss, _ in REPEATED:
        cells = TRIALS[(TRIALS["study"] == study) & (TRIALS["hidden_size"] == hidden_size)]
        by_rate = curves.merge(cells[["study", "trial", "learning_rate"]]).pivot_table(
            "train_loss", "epoch", "learning_rate"
        )
        others = by_rate.drop(columns=RATE).sub(by_rate[RATE], axis=0).abs().max()
        assert len(others) == 4
        assert others.min() > 2 * loss, study
