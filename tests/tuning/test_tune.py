"""`tune` from end to end, on tiny encoders. The trials run out long before the time does."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import transformers

import nlitune
from nlitune import NlituneError
from nlitune.home import Home
from nlitune.metrics import loss, scaled
from nlitune.training import reference
from nlitune.tuning import strategy
from nlitune.tuning.choosing import best_temperature
from tests.encoders import LABELS, WORDS, write_encoder


def signs(count, labels=LABELS, seed=0):
    """Pairs whose label is the hypothesis's last signs."""
    generator = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        premise, hypothesis = (" ".join(generator.choice(WORDS[:8], size)) for size in (7, 2))
        kind = number % len(labels)
        rows.append((premise, hypothesis + f" {'12!'[kind]}" * 4, labels[kind]))
    return pd.DataFrame(rows, columns=["premise", "hypothesis", "label"])


def splits():
    return {"train": signs(150), "dev": signs(201, seed=1), "test": signs(45, seed=2)}


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    return SimpleNamespace(
        plain=str(write_encoder(folder / "plain")),
        nli=str(write_encoder(folder / "nli", labels=LABELS[::-1], seed=1)),
    )


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(strategy, "MOST_TRIALS", 1)
    monkeypatch.setattr(strategy, "OPENING_UPDATES", 1)
    monkeypatch.setattr(strategy, "RATES", {2: 2e-4, 4: 1e-4})


def tune(data, encoder, **options):
    return nlitune.tune(data, **{"time": "1h", "language": "en", "encoder": encoder} | options)


def test_a_file_gives_predictions_in_two_commands(nlitune_cli, encoders, tmp_path):
    signs(90, ["supports", "refutes"]).to_csv("claims.csv", index=False)
    command = ("tune", "claims.csv", "--time", "1h", "--language", "en", "--out", "model")
    with (tmp_path / "claims.csv").open("a") as file:
        file.write("a cat,a dog,\n")
    outcome = nlitune_cli(*command, "--encoder", encoders.nli, "--format", "json")
    assert "claims.csv" in outcome.err.partition("Warning: ")[2].partition("\n")[0]
    found = outcome.json
    assert (found["metric"], found["trials"], found["folds"]) == ("f1", 1, 3)
    assert found["winner"]["encoder"] == "nli"
    assert found["dev"]["pairs"] + found["test"]["pairs"] == 90
    assert found["baselines"]["zero_shot"]["pairs"] == found["test"]["pairs"]
    assert found["gain"] is None
    assert "the test scores say very little" in found["cautions"][-1]
    assert found["study"] in (tmp_path / "model/README.md").read_text()

    (tmp_path / "model/dev-errors.csv").unlink()  # as the card advises
    labelled = nlitune_cli("predict", "model", "claims.csv", "--format", "json").json
    assert len(labelled) == 91
    assert {row["prediction"] for row in labelled} <= {row["label"] for row in labelled}


def test_the_saved_model_is_the_one_that_was_scored_and_only_the_winner_meets_the_test(
    encoders, monkeypatch, tmp_path
):
    monkeypatch.setattr(strategy, "MOST_TRIALS", 3)
    sizes, predict = [], reference.ReferenceEngine.predict
    monkeypatch.setattr(
        reference.ReferenceEngine,
        "predict",
        lambda self, split, poll: sizes.append(len(split)) or predict(self, split, poll),
    )
    data = splits()
    result = tune(data, encoders.plain, out="model")
    found, trials = result.to_dict(), result.trials
    assert set(sizes) == {201}
    assert trials["max_epochs"].isna().all()
    assert list(trials["test_accuracy"].notna()) == list(trials["trial"] == found["trial"])
    assert found["trial"] == result.study.best_trial.number
    assert found["dev"]["macro_f1"] == pytest.approx(trials["dev_f1"].max())
    assert found["baselines"]["zero_shot"] is None

    dev, test = (result.model.predict(*data[n].iloc[:, :2].T.values) for n in ("dev", "test"))
    assert (test["prediction"] == data["test"]["label"]).mean() == found["test"]["accuracy"]
    wrong = dev[dev["prediction"] != data["dev"]["label"]]
    assert sorted(result.errors["premise"]) == sorted(wrong["premise"])
    assert len(pd.read_csv("model/dev-errors.csv")) == len(wrong) > 0
    confidence = wrong.filter(like="p_").max(axis=1).sort_values(ascending=False)
    assert list(result.errors["confidence"]) == pytest.approx(list(confidence), abs=2e-4)
    assert found["temperature"] != pytest.approx(1, abs=0.01)
    (answer,) = transformers.pipeline("text-classification", "model")(
        [{"text": test["premise"][0], "text_pair": test["hypothesis"][0]}]
    )
    assert answer["score"] == pytest.approx(test[f"p_{answer['label']}"][0], abs=1e-5)

    # It is an ordinary study.
    assert nlitune.confirm(result.study, seeds=1, baseline=False).seeds == (1001,)
    assert repr(result).endswith("\n  nlitune predict model FILE")
    assert nlitune.compare(found["study"]).to_dict()
    assert nlitune.export(result.study, out="plain").provenance["trial"] == found["trial"]

    # More time goes on from there, but does not replace what the user wrote.
    monkeypatch.setattr(strategy, "MOST_TRIALS", 4)
    (tmp_path / "model/README.md").write_text("Mine.")
    with pytest.raises(NlituneError, match=r"README\.md has been edited"):
        tune(data, encoders.plain, out="model")
    (tmp_path / "model/README.md").unlink()
    later = tune(data, encoders.plain, out="model").trials
    assert len(later) == 4
    assert list(later["seconds"][:3]) == list(trials["seconds"])


def test_a_merged_study_brings_what_tune_found(nlitune_cli, encoders, monkeypatch, tmp_path):
    tune(splits(), encoders.plain)
    theirs = Home.locate().root
    monkeypatch.setenv("NLITUNE_HOME", str(tmp_path / "ours"))
    nlitune_cli("merge", str(theirs))
    (original,), (copy,) = (home.rglob("findings.json") for home in (theirs, tmp_path / "ours"))
    assert copy.read_text() == original.read_text()


def test_a_trial_that_is_worse_than_the_untrained_checkpoint_is_not_returned(encoders, monkeypatch):
    data = splits()
    untrained = nlitune.load_model(encoders.nli)
    for name in ("dev", "test"):  # what the checkpoint says is right, and training unlearns it
        data[name]["label"] = untrained.predict(*data[name].iloc[:, :2].T.values)["prediction"]
    result = tune(data, encoders.nli)
    found = result.to_dict()
    assert (found["trials"], found["winner"], found["test"]["accuracy"]) == (
        1,
        {"encoder": "nli"},
        1,
    )
    assert found["test"]["accuracy_interval"] == pytest.approx([0.92, 1], abs=0.01)
    assert "No trial beat the untrained nli" in repr(result)
    again = nlitune.load_model(found["model"]).predict(*data["test"].iloc[:, :2].T.values)
    assert list(again["prediction"]) == list(data["test"]["label"])


def test_too_little_time_gives_the_untrained_checkpoint_or_says_how_long_it_needs(
    encoders, monkeypatch
):
    monkeypatch.setattr("nlitune.tuning.costs.TRIAL_SECONDS", 7200)
    found = tune(splits(), [encoders.plain, encoders.nli]).to_dict()
    assert (found["trials"], found["winner"]) == (0, {"encoder": "nli"})
    assert found["test"]["accuracy"] == found["baselines"]["zero_shot"]["accuracy"]
    assert found["cautions"][0].startswith("This model has learnt nothing")
    with pytest.raises(NlituneError, match=r"too short .* at least --time 14\dm"):
        tune(splits(), encoders.plain)


def test_a_trial_that_the_clock_stopped_says_so_and_gets_its_full_run_later(encoders, monkeypatch):
    with monkeypatch.context() as late:
        late.setattr("nlitune.workers.runner.StudyRunner._is_out_of_time", lambda *_: True)
        result = tune(splits(), encoders.plain)
    assert "Time ran out after 0.33 of its epochs" in repr(result)
    assert result.study.best_trial.number == 0
    monkeypatch.setattr(strategy, "MOST_TRIALS", 2)
    trials = tune(splits(), encoders.plain).trials
    assert list(trials["stop_reason"]) == ["deadline", "schedule"]
    assert trials["trial_key"].nunique() == 1


def test_a_trial_that_fails_is_followed_by_no_trial_that_was_not_planned(encoders, monkeypatch):
    def fail(*_):
        raise NlituneError("It broke.")

    monkeypatch.setattr(reference.ReferenceEngine, "train", fail)
    with pytest.raises(NlituneError, match="No trial has a result: It broke"):
        tune(splits(), encoders.plain)
    assert set(nlitune.load_trials(all_attempts=True)["cell"]) == {0}


def test_two_encoders_of_one_name_on_pairs_with_a_class_too_rare_to_probe(encoders, monkeypatch):
    monkeypatch.setattr("nlitune.tuning.probing.MOST_PAIRS", 100)
    folders = [shutil.copytree(encoders.plain, f"{parent}/final") for parent in "ab"]
    data = {name: frame.assign(label="no") for name, frame in splits().items()}
    left_out = np.random.default_rng(0).permutation(150)[100:]
    data["train"].loc[left_out, "label"] = "yes"
    result = tune(data, folders)
    assert result.study.trials[0].distributions["encoder"].choices == ("final", "final_own")


def test_a_dry_run_shows_the_plan_and_makes_no_study(nlitune_cli, encoders, tmp_path):
    signs(60).rename(columns={"hypothesis": "b"}).to_csv("claims.csv", index=False)
    options = (
        "--hypothesis-column",
        "b",
        "--dry-run",
        "--language",
        "en",
        "--encoder",
        encoders.nli,
        "--format",
        "json",
    )
    plan = nlitune_cli("tune", "claims.csv", *options).json
    assert sum(sum(counts.values()) for counts in plan["labels"].values()) == 60
    assert list(plan["labels"]["train"]) == LABELS
    assert plan["candidates"]["nli"]["seconds"] > 0
    assert not list(tmp_path.rglob("studies.db"))


def test_a_files_own_splits_are_followed_and_a_large_one_holds_out_only_what_is_of_use(monkeypatch):
    def sizes(data):
        plan = nlitune.tune(data, language="en", dry_run=True)
        return [sum(counts.values()) for counts in plan.labels.values()]

    monkeypatch.setattr("nlitune.tuning.holding.FEWEST_DEV", 5)
    monkeypatch.setattr("nlitune.tuning.holding.MOST_DEV", 10)
    monkeypatch.setattr("nlitune.tuning.holding.MOST_TEST", 20)
    (pairs := signs(300)).to_csv("whole.csv", index=False)
    assert sizes("whole.csv") == sizes(pairs) == pytest.approx([270, 10, 20], abs=3)
    pairs.assign(split=["train", "dev", "test"] * 20 + ["train"] * 210 + ["dev"] * 30).to_csv(
        "own.csv"
    )
    assert sizes("own.csv") == pytest.approx([230, 10, 20], abs=1)


def test_many_pairs_with_a_small_dev_split_give_it_whole_premises_in_place_of_folds(
    encoders, monkeypatch
):
    monkeypatch.setattr("nlitune.tuning.holding.MOST_FOLDED", 250)
    train = signs(300).assign(premise=lambda f: f["premise"][f.index // 3 * 3].to_numpy())
    data = {"train": train, "dev": signs(30, seed=1), "test": signs(45, seed=2)}
    found = tune(data, encoders.plain).to_dict()
    assert (found["folds"], found["test"]["pairs"]) == (1, 45)
    assert found["dev"]["pairs"] == pytest.approx(200, abs=15)
    files = Home.locate().root.glob("datasets/pairs-*.jsonl")
    parts = {len(f): f for f in (pd.read_json(file, lines=True) for file in files)}
    dev, rest = parts[found["dev"]["pairs"]], parts[330 - found["dev"]["pairs"]]
    assert set(dev["premise"]) >= set(data["dev"]["premise"])
    assert set(dev["premise"]).isdisjoint(rest["premise"])


def test_an_encoder_whose_layers_share_their_weights_is_refused_by_name(tmp_path):
    with pytest.raises(NlituneError, match="share their weights"):
        tune(signs(40), str(write_encoder(tmp_path / "albert", "albert")))


def test_a_dataset_dict_with_its_classes_in_any_order_meets_the_checkpoint_by_name(
    encoders, monkeypatch
):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr("nlitune.tuning.costs.TRIAL_SECONDS", 7200)
    checkpoint, names, parts = nlitune.load_model(encoders.nli), [*LABELS[1:], LABELS[0]], {}
    for name, frame in splits().items():
        if name != "train":
            frame["label"] = checkpoint.predict(frame["premise"], frame["hypothesis"])["prediction"]
        numbered = datasets.Dataset.from_pandas(frame.assign(label=frame["label"].map(names.index)))
        parts[name.replace("dev", "validation")] = numbered.cast_column(
            "label", datasets.ClassLabel(names=names)
        )
    result = tune(datasets.DatasetDict(parts), encoders.nli)
    assert result.to_dict()["test"]["accuracy"] == 1
    assert sorted(result.model.labels) == LABELS


def test_the_language_chooses_the_candidates_and_is_asked_for_only_where_it_cannot_be_told():
    def frame(*sentences):
        rows = [(f"{s} {n}", s, LABELS[n % 2]) for s in sentences for n in range(40)]
        return pd.DataFrame(rows, columns=["premise", "hypothesis", "label"])

    portuguese = "Um homem está tocando violão na praça enquanto as crianças brincam"
    english = "A man is playing the guitar in the square while the children are playing"
    plans = [nlitune.tune(frame(text), dry_run=True) for text in (portuguese, english)]
    assert [(plan.language, *plan.candidates) for plan in plans] == [
        ("pt", "minilm", "nlideberta"),
        ("en", "nliminilm", "nlideberta"),
    ]
    with pytest.raises(NlituneError, match="--language"):
        nlitune.tune(frame(portuguese, english), dry_run=True)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (signs(12), {}, "12 labelled pairs, and tune needs at least 20"),
        (signs(40, ["neutral"]), {}, "two labels"),
        (signs(40), {"metric": "speed"}, "speed"),
        (signs(40), {"encoder": None}, "cannot be downloaded.*--encoder FOLDER"),
        (signs(40), {"encoder": "glove"}, "--encoder glove"),
        ("absent.csv", {}, "absent.csv does not exist"),
    ],
)
def test_bad_input_gets_one_line(encoders, data, options, cause):
    with pytest.raises(NlituneError, match=cause) as refused:
        tune(data, **{"encoder": encoders.plain} | options)
    assert "\n" not in str(refused.value)


def test_a_full_disk_is_refused_before_training(encoders, monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(NlituneError, match="MB free"):
        tune(signs(40), encoders.plain)
    assert not list(tmp_path.rglob("studies.db"))


def test_the_temperature_undoes_overconfidence():
    generator = np.random.default_rng(0)
    true = scaled(generator.normal(size=(5000, 3)), 1)
    gold = (true + generator.gumbel(size=true.shape)).argmax(1)
    overconfident = scaled(true, 1 / 3)
    assert best_temperature(overconfident, gold) == pytest.approx(3, rel=0.1)
    assert loss(scaled(overconfident, 3), gold) < loss(overconfident, gold)
