"""The recorded trials: that docs/replication.md quotes them, and that training repeats them."""

from pathlib import Path

import pandas as pd
import pytest

import nlitune

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "studies" / "results"
PAGE = (ROOT / "docs" / "replication.md").read_text()
TRIALS = pd.read_csv(RESULTS / "trials.csv")
GRID = TRIALS.query("sampler == 'grid' and max_epochs == 5")


@pytest.fixture(scope="module")
def tables():
    return nlitune.analyze(GRID, replay_seeds=0).tables


def test_each_cell_is_recorded_once():
    assert len(GRID) == 300
    assert set(GRID["state"]) == {"COMPLETE"}
    assert not GRID["converged"].any()
    assert not TRIALS.duplicated(["study", "cell"]).any()
    assert not GRID.duplicated(["study", "learning_rate", "hidden_size"]).any()


def test_the_page_quotes_the_ranges_and_the_winners(tables):
    assert len(tables["range_summary"]) == len(tables["winners"]) == 3
    for row in tables["range_summary"].itertuples():
        points = f"{100 * row.mean_range:.1f} | {100 * row.largest_range:.1f}"
        assert f"| `{row.dataset}` | {points} |" in PAGE
    for row in GRID.loc[GRID.groupby("dataset")["dev_loss"].idxmin()].itertuples():
        point = f"`{row.model}`, {row.learning_rate}, {row.hidden_size}"
        assert f"| `{row.dataset}` | {point}: {row.test_accuracy:.1%} |" in PAGE


def test_the_page_quotes_the_correlations(tables):
    section = PAGE.partition("## Correlations")[2].partition("##")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")]
    quoted = {row[0].strip(" `"): [cell.split()[0] for cell in row[1:]] for row in rows[2:]}
    assert quoted == {
        model.replace("all", "cell means"): [f"{rho:.2f}" for rho in found["rho"]]
        for model, found in tables["spearman"].groupby("model")
    }


def test_the_page_quotes_rho_as_the_cap_rises():
    found = nlitune.analyze("*.e20*", from_csv=RESULTS, replay_seeds=0).tables
    by_cap = found["rho_by_cap"].query("model == 'concat'")
    assert list(by_cap["cap"]) == [1, 2, 5, 10, 20]
    assert " | ".join(f"{rho:.2f}" for rho in by_cap["rho"]) in PAGE
    ceiling = found["ceilings"].iloc[0]
    assert f"ρ is {found['spearman']['rho'][0]:.2f} at 20 epochs" in PAGE
    assert f"{ceiling['rho_single']:.2f}, under a ceiling of {ceiling['ceiling']:.2f}" in PAGE


@pytest.mark.parametrize("study", ["assin2-dual-fasttext", "sick-cnn-fasttext"])
def test_training_a_cell_again_gives_its_recorded_result(shared_data, study):
    (again,) = nlitune.optimize(
        study, max_epochs=5, trials=1, device="cpu", config=shared_data / "nlitune.toml"
    ).trials.itertuples()
    (recorded,) = GRID[(GRID["study"] == again.study) & (GRID["cell"] == 0)].itertuples()
    assert again.data_fingerprint == recorded.data_fingerprint
    assert again.dev_loss == pytest.approx(recorded.dev_loss, abs=1e-3)
    assert again.test_accuracy == pytest.approx(recorded.test_accuracy, abs=2e-3)
