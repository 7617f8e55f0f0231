"""`evaluate`, on a model of the toy corpus."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import nlitune
from nlitune.data.corpora.pairs import Pair
from nlitune.evaluation.scoring import Evaluation
from tests.serving.project import edit
from tests.toy import STUDY, write_project

AWKWARD = ["a_b & c%", r"\end{tabular} #$^~", "[x] <b>", "ação «ð»", "중립", "\x1b[31mred"]


@pytest.fixture
def model(project):
    run = nlitune.optimize(STUDY, space={"learning_rate": 0.1, "hidden_size": 4})
    return nlitune.export(run.study.study_name, out="model")


def scored(gold, predicted, groups=None):
    pairs = [Pair("p", "h", label, at) for at, label in enumerate(gold)]
    pairs = [pair._replace(group=g) for pair, g in zip(pairs, groups or gold, strict=True)]
    return Evaluation.of(pairs, list(predicted), groups and "genre", [1.0] * len(pairs))


def test_scores_worked_out_on_paper():
    found = scored("aaaabbc", "aaabbdb", groups="xxxyyyy").to_dict()
    assert (found["pairs"], found["accuracy"]) == (7, pytest.approx(4 / 7))
    assert found["classes"] == {
        "a": pytest.approx({"precision": 1, "recall": 3 / 4, "f1": 6 / 7, "support": 4}),
        "b": pytest.approx({"precision": 1 / 3, "recall": 1 / 2, "f1": 2 / 5, "support": 2}),
        "c": {"precision": 0, "recall": 0, "f1": 0, "support": 1},
        "d": {"precision": 0, "recall": 0, "f1": 0, "support": 0},
    }
    assert found["macro_f1"] == pytest.approx((6 / 7 + 2 / 5) / 4)
    assert found["confusion"]["b"] == {"a": 0, "b": 1, "c": 0, "d": 1}
    assert found["slices"] == {
        "x": {"pairs": 3, "accuracy": 1},
        "y": {"pairs": 4, "accuracy": 0.25},
    }


def test_a_users_text_stays_text(compiles):
    evaluation = scored(AWKWARD, AWKWARD[::-1], groups=AWKWARD)
    assert compiles(evaluation.to_latex())
    assert "&lt;b&gt;" in evaluation._repr_html_()
    assert "<b>" not in evaluation._repr_html_()
    assert "\x1b" not in str(evaluation)


def test_the_test_split_gives_the_trials_own_scores(model, nlitune_cli):
    trained = model.provenance["results"]
    found = nlitune_cli("evaluate", "model", "tiny", "--format", "json").json
    assert found["accuracy"] == pytest.approx(trained["test_accuracy"])
    assert found["macro_f1"] == pytest.approx(trained["test_f1"])
    assert found["slices"] == {}
    for data in ("test.csv", Path("test.csv"), pd.read_csv("test.csv"), "."):
        assert nlitune.evaluate(model, data).to_dict() == found


def test_a_saved_dataset_is_scored_on_its_test_split_by_its_class_names(model):
    datasets = pytest.importorskip("datasets")
    names = list(model.labels)[::-1]

    def split(file):
        frame = pd.read_csv(file)
        frame["label"] = frame["label"].map(names.index)
        return datasets.Dataset.from_pandas(frame).cast_column(
            "label", datasets.ClassLabel(names=names)
        )

    datasets.DatasetDict(validation=split("dev.csv"), test=split("test.csv")).save_to_disk("saved")
    expected = nlitune.evaluate(model, "test.csv").to_dict()
    for data in ("saved", "saved/test", split("test.csv")):
        assert nlitune.evaluate(model, data).to_dict() == expected


def test_a_model_that_learnt_the_letters_is_scored_in_them(project):
    frame = pd.read_csv("train.csv")
    letters = dict(zip(frame["label"].unique(), "enc", strict=False))
    frame["label"] = frame["label"].map(letters)
    given = {"mine": {"train": frame, "as_written": True}}
    run = nlitune.optimize("mine-toy-mini", datasets=given, space={"hidden_size": 4}, max_epochs=1)
    model = nlitune.export(run.study.study_name, out="model")
    assert set(nlitune.evaluate(model, frame).confusion.index) == set(letters.values())


def test_a_challenge_set_with_other_labels(model, nlitune_cli):
    pairs = pd.read_csv("test.csv")
    given = model.predict(pairs["premise"], pairs["hypothesis"])["prediction"]
    right = (given == "both") == (pairs["label"] == "both")
    pairs["label"] = pairs["label"].where(pairs["label"] == "both", "Not-Both")
    pairs["heuristic"] = ["overlap", "subsequence", "constituent"] * 8
    pairs.to_csv("challenge.tsv", sep="\t", index=False)

    refused = nlitune_cli("evaluate", "model", "challenge.tsv")
    assert refused.status == 1
    assert '--map "neither=not-both"' in refused.err
    options = ["--map", "Neither=not-both", "--map", "one = NOT-BOTH", "--by", "heuristic"]
    found = nlitune_cli("evaluate", "model", "challenge.tsv", *options, "--format", "json").json
    assert list(found["classes"]) == ["both", "not-both"]
    by_heuristic = {name: each["accuracy"] for name, each in found["slices"].items()}
    assert by_heuristic == pytest.approx(right.groupby(pairs["heuristic"]).mean().to_dict())


def test_warnings(model, caplog):
    nlitune.evaluate(model, "tiny")
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    swapped = pd.read_csv("train.csv")[:5].set_axis(["hypothesis", "premise", "label"], axis=1)
    nlitune.evaluate(model, pd.concat([pd.read_csv("test.csv"), swapped]))
    assert "5 of the 29 pairs also occur in the training split of tiny" in caplog.text
    nlitune.evaluate(model, "tiny", map={"both": "one", "neither": "one"})
    assert '"one" is given to 100.0% of the pairs' in caplog.text
    assert "never gives both, neither" in caplog.text


def test_a_dataset_that_was_given_as_frames(project, caplog):
    frames = {split: pd.read_csv(f"{split}.csv") for split in ("train", "dev", "test")}
    run = nlitune.optimize("mine-toy-mini", datasets={"mine": frames}, space={"hidden_size": 4})
    model = nlitune.export(run.study.study_name, out="model")
    assert nlitune.evaluate(model, "mine").accuracy == run.trials["test_accuracy"].item()
    nlitune.evaluate(model, frames["train"])
    assert "48 of the 48 pairs also occur" in caplog.text
    assert nlitune.confirm(run.study, seeds=1).no_premise.seeds == (1001,)


def test_a_model_is_scored_without_its_training_data(model, nlitune_cli):
    Path("train.csv").unlink()
    status, out, err = nlitune_cli("evaluate", "model", "test.csv")
    assert (status, "Confusion matrix" in out) == (0, True)
    assert "training" not in err


def without_hashes(folder):
    manifest = json.loads(Path(folder, "model.json").read_text())
    del manifest["sha256"]["pairs.safetensors"]
    Path(folder, "model.json").write_text(json.dumps(manifest))


def test_training_pairs_are_known_after_their_file_has_changed(model, nlitune_cli):
    shutil.copytree("model", "bare")
    without_hashes("bare")
    shutil.copy("train.csv", "old.csv")
    finding = "48 of the 48 pairs also occur"
    assert finding in nlitune_cli("evaluate", "bare", "old.csv").err

    pairs = pd.read_csv("train.csv")
    pairs.assign(premise="Today " + pairs["premise"]).to_csv("train.csv", index=False)
    assert finding in nlitune_cli("evaluate", "model", "old.csv").err
    assert "Not checked for training pairs" in nlitune_cli("evaluate", "bare", "old.csv").err


def test_a_file_that_would_be_split_in_another_way_is_refused(tmp_path):
    write_project(tmp_path, '[datasets.whole]\nlanguage = "en"\nfile = "train.csv"')
    run = nlitune.optimize("whole-toy-mini.e1", trials=1)
    model = nlitune.export(run.study, out="model")
    assert nlitune.evaluate(model, "whole").accuracy == run.trials["test_accuracy"].item()
    pd.read_csv("train.csv")[5:].to_csv("train.csv", index=False)
    with pytest.raises(nlitune.NlituneError, match="may hold its training pairs"):
        nlitune.evaluate(model, "whole")


def test_numbers_mean_what_they_did_only_in_the_training_data(project, nlitune_cli):
    def numbered(file, names, to=None):
        pairs = pd.read_csv(file)
        pairs.assign(label=pairs["label"].map(names.index)).to_csv(to or file, index=False)

    names = ["neither", "one", "both"]
    named = pd.read_csv("test.csv").assign(premise=lambda pairs: pairs["premise"] + " owl")
    named.to_csv("named.csv", index=False)
    numbered("named.csv", names[::-1], "other.csv")
    numbered("test.csv", names[::-1], "renumbered.csv")
    for split in ("train", "dev", "test"):
        numbered(f"{split}.csv", names)
    edit(project, 'dev = "', 'labels = { 0 = "neither", 1 = "one", 2 = "both" }\ndev = "')
    run = nlitune.optimize(STUDY, space={"learning_rate": 0.1, "hidden_size": 4})
    model = nlitune.export(run.study, out="model")

    for own in ("tiny", "test.csv"):
        assert nlitune.evaluate(model, own).accuracy == run.trials["test_accuracy"].item()
    assert set(model.predict_file("test.csv")["label"]) == {*names}
    for foreign in ("other.csv", "renumbered.csv"):
        refused = nlitune_cli("evaluate", "model", foreign, "--map", "one=1")
        assert (refused.status, '--map "neither=0" --map "both=2"' in refused.err) == (1, True)
        assert "No accuracy" in nlitune_cli("predict", "model", foreign).err
    told = nlitune.evaluate(model, "other.csv", map={"both": "0", "one": "1", "neither": "2"})
    assert told.accuracy == nlitune.evaluate(model, "named.csv").accuracy


def test_mistakes_are_named(model, nlitune_cli):
    pd.read_csv("test.csv").drop(columns="label").to_csv("bare.csv", index=False)
    for arguments, cause in [
        (["tinny"], 'Did you mean "tiny"?'),
        (["bare.csv"], "label"),
        (["test.csv", "--by", "genre"], "genre"),
        (["test.csv", "--map", "one"], "FROM=TO"),
        (["test.csv", "--map", "two=one"], 'no label "two"'),
        (["test.csv", "--map", "one=a", "--map", "One=b"], "two names"),
        (["tiny", "--label-column", "gold"], "describe a file"),
    ]:
        status, _, err = nlitune_cli("evaluate", "model", *arguments)
        assert (status, cause in err) == (1, True), err
