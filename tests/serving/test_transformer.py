"""Studies of transformers and of classes that read text, from their names to their folders."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers

import nlitune
from nlitune import NlituneError
from nlitune.training.reference import ReferenceEngine
from tests.encoders import LABELS, write_encoder, write_project
from tests.serving.project import edit, winner_of

STUDY = "signs-transformer-small.two"
OWN_CLASS = """
from torch import nn
from transformers import AutoModel, AutoTokenizer


class Second(nn.Module):
    def __init__(self, *, encoder, classes):
        super().__init__()
        self.tokenize = AutoTokenizer.from_pretrained(encoder)
        self.encode = AutoModel.from_pretrained(encoder)
        self.classify = nn.Linear(16, classes)

    def forward(self, premises, hypotheses):
        tokens = self.tokenize(hypotheses, padding=True, return_tensors="pt")
        return self.classify(self.encode(**tokens).pooler_output)
"""


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path)


def configure(text):
    with Path("nlitune.toml").open("a") as file:
        file.write(text)


def accuracy(model):
    table = model.predict_file("test.csv")
    return (table["prediction"] == table["label"]).mean()


def test_it_learns_from_signs_and_its_folder_alone_serves_two_libraries(project):
    nlitune.optimize(STUDY, max_epochs=5)
    winner = winner_of(f"{STUDY}.e5")
    # Digits and punctuation decide the label, and the word-vector models never see them.
    assert winner.test_accuracy > 0.9
    assert (winner.epochs, winner.stop_reason) == (5, "schedule")
    nlitune.export(f"{STUDY}.e5", out="model")
    for needless in ("small", "home"):
        shutil.rmtree(needless)
    model = nlitune.load_model("model")
    dev = model.predict_file("dev.csv")
    right = [dev[f"p_{label}"][row] for row, label in enumerate(dev["label"])]
    assert -np.log(right).mean() == pytest.approx(winner.dev_loss, rel=1e-4)
    assert model.provenance["results"]["epochs"] == 5
    classify = transformers.pipeline("text-classification", model="model", top_k=None)
    pairs = [{"text": row.premise, "text_pair": row.hypothesis} for row in dev.itertuples()]
    theirs = pd.DataFrame({x["label"]: x["score"] for x in answer} for answer in classify(pairs))
    np.testing.assert_allclose(theirs[LABELS], dev[[f"p_{x}" for x in LABELS]], atol=1e-5)
    assert model.predict(["a cat " * 30, "a"], ["1", ""])["truncated"].tolist() == [True, False]
    assert model.predict([], []).empty


def test_none_trains_every_layer_beside_a_trial_that_trains_none(project):
    space = {"trained_layers": [None, 0]}
    trials = nlitune.optimize("signs-transformer-small", space=space, max_epochs=1).trials
    whole, head = trials.sort_values("trained_layers", na_position="first")["weights"]
    assert whole > 10 * head


def test_studies_share_the_frozen_layers_and_a_saved_model_keeps_none(project, nlitune_cli):
    def blocks():
        return {file: file.stat().st_mtime_ns for file in Path().rglob("*.f32")}

    def run(tag):
        space = {"trained_layers": 1}
        return nlitune.optimize("signs-transformer-small", space=space, max_epochs=1, tag=tag)

    cold, written = run("cold").trials, blocks()
    assert len(written) == 3 + 1 + 1  # of train, dev and test
    assert run("warm").trials["dev_loss"].tolist() == cold["dev_loss"].tolist()
    assert blocks() == written
    nlitune.export(cold["study"][0], out="model")
    nlitune_cli("clean", "--yes")
    assert not blocks()
    assert len(nlitune.load_model("model").predict_file("dev.csv")) == 30
    assert not blocks()


def test_retraining_repeats_the_winner_and_a_higher_cap_starts_afresh(project):
    nlitune.optimize(STUDY, max_epochs=1)
    longer, fresh = (nlitune.optimize(STUDY, max_epochs=2, tag=tag).trials for tag in (None, "new"))
    assert longer["dev_loss"].tolist() == fresh["dev_loss"].tolist()
    results = nlitune.retrain(f"{STUDY}.e1", out="model", max_epochs=2).provenance["results"]
    assert (results["dev_loss"], results["epochs"]) == (longer["dev_loss"].min(), 2)


def test_a_study_that_is_cut_short_resumes_within_its_epoch(project, monkeypatch, caplog):
    caplog.set_level("INFO")
    whole, train = nlitune.optimize(STUDY, max_epochs=1, tag="whole").trials, ReferenceEngine.train

    def cut_short(engine, number, poll):
        if number == 3:
            raise KeyboardInterrupt
        return train(engine, number, poll)

    with monkeypatch.context() as patch:
        patch.setattr("nlitune.training.cohort.COPY_SECONDS", 0)
        patch.setattr(ReferenceEngine, "train", cut_short)
        with pytest.raises(KeyboardInterrupt):
            nlitune.optimize(STUDY, max_epochs=1, checkpoint_seconds=0)
    resumed = nlitune.optimize(STUDY, max_epochs=1).trials
    assert "after epoch 0.6" in caplog.text
    assert resumed["dev_loss"].tolist() == whole["dev_loss"].tolist()


def test_only_the_best_trials_keep_their_weights(project):
    nlitune.optimize("signs-transformer-small", max_epochs=1)
    assert len(list(Path("home/checkpoints").rglob("*.safetensors"))) == 3
    model = nlitune.export("signs-transformer-small.e1", out="model")
    best, *_, worst = nlitune.load_trials().sort_values("dev_loss").itertuples()
    assert accuracy(model) == pytest.approx(best.test_accuracy)
    with pytest.raises(NlituneError, match=f"3 best trials.*--trial {worst.trial}"):
        nlitune.export(best.study, trial=worst.trial, out="other")
    again = nlitune.retrain(best.study, trial=worst.trial, out="other")
    assert again.provenance["results"]["dev_loss"] == worst.dev_loss


def test_another_encoder_under_the_same_name_is_refused(project):
    nlitune.optimize(STUDY, max_epochs=1)
    write_encoder(Path("small"), seed=1)
    with pytest.raises(NlituneError, match="has changed"):
        nlitune.export(f"{STUDY}.e1", out="model")
    with pytest.raises(NlituneError, match=r'encoder of embedding "small" was "small@\w+", not'):
        nlitune.confirm(f"{STUDY}.e1")


def test_a_folder_notices_damage_and_loses_an_earlier_models_files(project):
    nlitune.optimize([STUDY, "signs-bow-trained.two"], max_epochs=1)
    nlitune.export("signs-bow-trained.two.e1", out="model")
    Path("model/config.json").write_text("mine")
    with pytest.raises(NlituneError, match=r"config\.json is no part of the model"):
        nlitune.export(f"{STUDY}.e1", out="model", overwrite=True)
    Path("model/config.json").rename("model/notes.txt")
    nlitune.export(f"{STUDY}.e1", out="model", overwrite=True)
    assert (Path("model/notes.txt").exists(), Path("model/words.json").exists()) == (True, False)
    weights = Path("model/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(NlituneError, match=r"model\.safetensors is damaged"):
        nlitune.load_model("model")


def test_a_users_class_gets_the_text_and_the_encoder(project):
    Path("own_second.py").write_text(OWN_CLASS)
    configure('[models.second]\nclass = "own_second:Second"\nreads = "text"\nspace = "two"\n')
    study = nlitune.optimize("signs-second-small", protocol="finetune", max_epochs=4).trials.study[
        0
    ]
    for _ in range(2):  # the second replaces the first
        nlitune.export(study, out="model")
    with pytest.raises((OSError, ValueError)):  # or it would be the untuned encoder
        transformers.AutoModel.from_pretrained("model")
    shutil.rmtree("small")
    edit(Path("nlitune.toml"), "own_second", "gone")
    assert accuracy(nlitune.load_model("model", trust_code=True)) == winner_of(study).test_accuracy


def test_a_study_of_a_dataframe_exports(project):
    frames = {split: pd.read_csv(f"{split}.csv") for split in ("train", "dev", "test")}
    run = nlitune.optimize("mine-transformer-small.two", datasets={"mine": frames}, max_epochs=1)
    study = run.trials.study[0]
    assert accuracy(nlitune.export(study, out="model")) == winner_of(study).test_accuracy


def test_a_folder_of_format_2_still_gives_its_answers():
    folder = Path(__file__).with_name("format2")
    expected = pd.read_csv(folder / "answers.csv")
    found = nlitune.load_model(folder).predict(expected["premise"], expected["hypothesis"])
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)
