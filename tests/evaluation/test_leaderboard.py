"""`compare`, on generated trials whose right answer is known."""

import numpy as np
import pandas as pd
import pytest

import nlitune
from nlitune.evaluation.leaderboard import leaderboard
from nlitune.results.tables import Results, pack_flags
from nlitune.spreadsheet import write_csv
from nlitune.storage.connecting import open_database

PAIRS = 2000


class Record:
    """Studies, a trial at a time. A trial gets right the pairs that are easier than its skill."""

    def __init__(self):
        self.trials, self.predictions = [], {}
        self.generator = np.random.default_rng(0)
        self.difficulty = self.generator.random(PAIRS)

    def add(self, study, size, dev_loss, skill, *, seed=0, gold=0, **more):
        right = self.difficulty + self.generator.normal(0, 0.05, PAIRS) < skill
        number = sum(trial["study"] == study for trial in self.trials)
        dataset, model, embedding = study.partition(".")[0].split("-")
        self.trials.append(
            {"study": study, "dataset": dataset, "model": model, "embedding": embedding}
            | {"sampler": "grid", "seed": seed, "trial": number, "state": "COMPLETE"}
            | {"parameters": "hidden_size", "hidden_size": size, "dev_loss": dev_loss}
            | {"test_accuracy": right.mean(), "test_f1": skill, "test_pairs": PAIRS}
            | {"epochs": 3, "seconds": 10.0, "confirms": "", "premises": True}
            | more
        )
        self.predictions[study, str(number)] = pack_flags(right)
        self.predictions[study, "majority"] = pack_flags(np.arange(PAIRS) % 3 == gold)
        return right.mean()

    def confirmed(self, study, skill, **more):
        self.add(study, 1, 0.9, 0.99, **more)  # the best on test, which must not win
        self.add(study, 2, 0.5, skill, **more)
        return [
            self.add(f"{study}.c.seed{seed}", 2, 0.1, skill, seed=seed, confirms=study, **more)
            for seed in range(11, 16)
        ]

    @property
    def results(self):
        rows = [(*key, flags) for key, flags in self.predictions.items()]
        predictions = pd.DataFrame(rows, columns=["study", "system", "test_correct"])
        return Results(pd.DataFrame(self.trials), predictions=predictions)


def test_only_real_differences_are_marked():
    record = Record()
    skills = {"a": 0.8, "b": 0.8, "c": 0.75}
    scores = {model: record.confirmed(f"d-{model}-e", skill) for model, skill in skills.items()}
    record.add("d-lucky-e", 1, 0.5, 0.9)
    comparison = leaderboard(record.results)

    entries = comparison.entries.set_index("model")
    for model, values in scores.items():
        found = entries.loc[model, ["test_accuracy", "test_accuracy_sd"]].tolist()
        assert found == pytest.approx([np.mean(values), np.std(values, ddof=1)])
    assert entries["behind"].to_dict() == {"a": False, "b": False, "c": True, "lucky": False}
    budget = entries.loc["a", ["seeds", "trials", "epochs", "search_seconds", "seconds"]]
    assert budget.tolist() == [5, 2, 6, 20, 10]
    tests = comparison.differences.sort_values("p")
    assert tests["significant"].tolist() == [True, True, False]
    assert tests["p_holm"].iloc[0] == pytest.approx(3 * tests["p"].iloc[0])
    assert [row[1].endswith("†") for row in comparison.grid().rows] == [False, False, True, False]


def test_only_the_winners_own_repeats_count():
    record = Record()
    record.confirmed("d-a-e", 0.8)
    record.add("d-a-e.c.blind", 2, 0.1, 0.5, seed=16, confirms="d-a-e", premises=False)
    assert leaderboard(record.results).entries["seeds"].tolist() == [5]
    later = record.add("d-a-e", 3, 0.4, 0.7)
    (entry,) = leaderboard(record.results).entries.itertuples()
    assert (entry.confirmed, entry.seeds, entry.test_accuracy) == (False, 1, later)


@pytest.mark.parametrize(("sampler", "expected"), [("grid", [0.7, 0.7]), ("tpe", [0.6, 0.7])])
def test_a_search_that_was_repeated_over_seeds(sampler, expected):
    record = Record()
    for seed, losses in enumerate([(0.40, 0.45), (0.90, 0.45)]):
        for size, loss, skill in zip((1, 2), losses, (0.6, 0.7), strict=True):
            record.add(f"d-a-e.seed{seed}", size, loss, skill, seed=seed, sampler=sampler)
    (entry,) = leaderboard(record.results).entries.itertuples()
    assert (entry.seeds, entry.trials) == (2, 4)
    assert entry.test_f1 == pytest.approx(np.mean(expected))


def test_spaces_share_a_column_and_test_sets_do_not():
    record = Record()
    for dataset in "dx":
        record.confirmed(f"{dataset}-a-e.wide", 0.8, space="wide")
    record.confirmed("d-a-e.quick", 0.7, protocol="quick")
    record.confirmed("d-b-e.new", 0.6, tag="new", gold=1)
    comparison = leaderboard(record.results)
    assert comparison.entries[["dataset", "system"]].nunique().tolist() == [3, 3]
    assert comparison.differences[["system", "rival"]].to_numpy().tolist() == [
        ["a-e.wide", "a-e.quick"]
    ]


def test_recorded_trials_with_awkward_names(tmp_path, nlitune_cli, compiles):
    record = Record()
    for model, skill in (("a_b&c", 0.8), ("50%#중립", 0.7), ("other", 0.6)):
        record.confirmed(f"d_1-{model}-e", skill)
    write_csv(record.results.trials, tmp_path / "trials.csv")
    write_csv(record.results.predictions, tmp_path / "predictions.csv")
    command = ["compare", "--from-csv", ".", "--study", "d_1-a_b&c-e", "--study", "d_1-50%#중립-e"]

    found = nlitune_cli(*command, "--format", "json").json
    assert [(entry["seeds"], entry["behind"]) for entry in found["entries"]] == [(5, 0), (5, 1)]
    assert compiles(nlitune_cli(*command, "--format", "latex").out)
    assert "†" in nlitune_cli(*command, "--plot", "cost.html").out
    assert "Seconds of search" in (tmp_path / "cost.html").read_text("utf-8")
    with pytest.raises(nlitune.NlituneError, match="nothing to compare"):
        nlitune.compare("*.c.*", from_csv=".")
    assert "in two of the files" in nlitune_cli(*command, "--from-csv", "trials.csv").err


def test_an_empty_database_has_nothing_to_compare():
    open_database(None, create=True).close()
    with pytest.raises(nlitune.NlituneError, match="nothing to compare"):
        nlitune.compare()


def test_without_a_test_hash_the_corpus_tells_test_sets_apart():
    record = Record()
    record.add("d-a-e", 1, 0.5, 0.8, data_fingerprint="one-v", test_fingerprint="h1")
    record.add("d-b-e", 1, 0.5, 0.8, data_fingerprint="one-v")
    record.add("d-c-e", 1, 0.5, 0.8, data_fingerprint="more-v", test_fingerprint="h1", gold=1)
    record.add("d-d-e", 1, 0.5, 0.8, data_fingerprint="other-v")
    columns = leaderboard(record.results).entries.groupby("dataset")["model"].agg(sorted)
    assert sorted(columns) == [["a", "b", "c"], ["d"]]


def test_without_a_configurations_hash_only_its_own_name_confirms_a_search():
    record = Record()
    record.confirmed("d-a-e.one", 0.8, space="one")
    record.add("d-a-e.two", 2, 0.5, 0.7, space="two")
    seeds = leaderboard(record.results).entries.set_index("study")["seeds"]
    assert seeds.to_dict() == {"d-a-e.one": 5, "d-a-e.two": 1}
