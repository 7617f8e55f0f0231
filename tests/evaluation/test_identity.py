"""`compare` knows confirmations, seeds and test sets by what they are, and not by their names."""

from pathlib import Path

import pandas as pd
import pytest

import nlitune
from nlitune.analysis.baselines import paired_tests
from nlitune.analysis.setups import split_setups
from nlitune.results.loading import load_results
from tests.serving.project import edit
from tests.toy import STUDY, write_project

SPACES = """
[spaces.one]
hidden_size = 4
learning_rate = 0.02

[spaces.two]
hidden_size = 4
learning_rate = 0.02
"""


@pytest.fixture(autouse=True)
def toml(tmp_path):
    return write_project(tmp_path, SPACES)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("batch_size = 24", "batch_size = 4"),
        ("[models.toy]", "[models.toy]\noptions = { dropout = 0.8 }"),
    ],
    ids=["protocol", "options"],
)
def test_a_winner_has_only_the_seeds_of_its_own_configuration(toml, old, new):
    nlitune.optimize(f"{STUDY}.one")
    nlitune.confirm(f"{STUDY}.one", seeds=2, baseline=False)
    edit(toml, old, new)
    (own,) = nlitune.optimize(f"{STUDY}.two").trials["dev_loss"]
    (entry,) = nlitune.compare(f"{STUDY}.two").entries.itertuples()
    assert (entry.confirmed, entry.seeds, entry.dev_loss) == (False, 1, own)

    nlitune.optimize(f"{STUDY}.two", seeds=2)
    nlitune.optimize(f"{STUDY}.one.seed2")
    seeds = nlitune.compare().entries.sort_values("study")["seeds"]
    assert list(seeds) == [2, 1, 2]  # the confirmation, the lone seed of `one`, and those of `two`


def test_a_column_holds_one_test_set_whatever_it_was_trained_on():
    nlitune.optimize(f"{STUDY}.one")
    pd.read_csv("train.csv")[:30].to_csv("train.csv", index=False)
    nlitune.optimize(f"{STUDY}.one", tag="fewer")
    edit(Path("test.csv"), "cat", "dog")  # the labels stay
    nlitune.optimize(f"{STUDY}.one", tag="replaced")
    columns = nlitune.compare().entries.groupby("dataset")["study"].agg(sorted)
    assert sorted(columns) == [[f"{STUDY}.one", f"{STUDY}.one.fewer"], [f"{STUDY}.one.replaced"]]


def test_copies_of_the_test_pairs_add_no_evidence(nlitune_cli):
    def found():
        results = load_results()
        setup = split_setups(results.trials)[0]
        winner = nlitune.analyze(replay_seeds=0).tables["baselines"].iloc[0]
        difference = nlitune.compare().differences.iloc[0]
        assert difference["clustered"]
        assert 0 < difference["p"] < 1
        return [
            *difference[["low", "high", "p"]],
            *paired_tests(setup, results.predictions)["p"],
            winner["accuracy_low"],
        ]

    def run():
        nlitune.optimize([f"{STUDY}.one.e1", f"{STUDY}.one.e3"], seeds=2)

    run()
    once = found()
    test = pd.read_csv("test.csv")
    shouted = test.assign(premise=test["premise"].str.upper() + "!")
    pd.concat([test, shouted, test]).to_csv("test.csv", index=False)
    Path("home").rename("first")
    run()
    thrice = found()
    assert thrice[:-1] == pytest.approx(once[:-1])
    assert thrice[-1] == pytest.approx(once[-1], abs=0.005)

    listed = nlitune_cli("trials", "--format", "csv", "--predictions", "predictions.csv")
    Path("trials.csv").write_text(listed.out)
    assert nlitune.compare(from_csv=".").differences["p"].item() == pytest.approx(once[2])
    edit(Path("predictions.csv"), ",eN", ",xx")
    assert "test_clusters" in nlitune_cli("compare", "--from-csv", ".").err
    pd.read_csv("predictions.csv").iloc[:, :3].to_csv("predictions.csv", index=False)
    assert "no clusters were recorded" in nlitune.compare(from_csv=".").tests().caption
