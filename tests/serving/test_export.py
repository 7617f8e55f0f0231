import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import nlitune
from nlitune import NlituneError
from nlitune.serving.folder import read_folder
from tests.serving.project import CONCAT, EBIM, VECTORS, WORDS, edit, winner_of

pytestmark = pytest.mark.usefixtures("project")


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("study", [EBIM, CONCAT])
def test_the_folder_alone_reproduces_the_trial(study, project, tmp_path_factory, monkeypatch):
    winner = winner_of(study)
    nlitune.export(study, out="model")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    for name in ("model", "test.csv", "dev.csv"):
        shutil.move(name, elsewhere)
    monkeypatch.chdir(elsewhere)
    shutil.rmtree(project)

    model = nlitune.load_model("model")
    test, dev = model.predict_file("test.csv"), model.predict_file("dev.csv")
    assert (test["prediction"] == test["label"]).mean() == winner["test_accuracy"]
    of_gold = np.where(dev["label"] == "yes", dev["p_yes"], dev["p_no"])
    assert -np.log(of_gold).mean() == pytest.approx(winner["dev_loss"], abs=1e-6)
    assert (model.provenance["study"], model.provenance["trial"]) == (study, winner["trial"])
    assert model.provenance["results"]["test_f1"] == winner["test_f1"]
    assert model.parameters["learning_rate"] == winner["learning_rate"]


def test_new_words_get_their_pretrained_vectors_and_corpus_words_their_trained_ones(project):
    nlitune.export(EBIM, out="model")
    vocabulary = read_folder(project / "model").vocabulary
    walrus, lisbon, morse, running, absent = vocabulary.vectors(
        ["walrus", "lisbon", "morse", "running", "absent"]
    )
    for found, word in ((walrus, "walrus"), (lisbon, "Lisbon"), (morse, "walrus")):
        np.testing.assert_allclose(found, VECTORS[word], rtol=1e-6)
    assert not np.allclose(running, VECTORS["running"], rtol=1e-6)
    assert not absent.any()


@pytest.mark.parametrize(
    ("vocabulary", "rows", "unknown"),
    [(0, 0, "walrus teapot"), (2, 2, "teapot"), ("all", len(WORDS), "")],
)
def test_vocabulary_counts_the_rows_kept(vocabulary, rows, unknown, project):
    nlitune.export(CONCAT, out="model", vocabulary=vocabulary)
    assert len(read_folder(project / "model").vocabulary.pretrained_words) == rows
    table = nlitune.load_model("model").predict("A walrus is dozing", "A teapot is running")
    assert table["unknown_words"].item() == unknown


@pytest.mark.parametrize("vocabulary", [-1, "many", 1.5, True])
def test_a_bad_vocabulary_is_refused(vocabulary):
    with pytest.raises(NlituneError, match='a number of rows or "all"'):
        nlitune.export(CONCAT, out="model", vocabulary=vocabulary)


def test_normalised_and_trained_embeddings_export(project):
    edit(project / "nlitune.toml", 'en = "vectors.vec"', 'en = "vectors.vec"\nnormalize = true')
    studies = ["mine-concat-vec.tiny.e1", "mine-concat-trained.tiny.e1"]
    nlitune.optimize(studies, engine="reference", threads=1)
    unit, trained = (
        read_folder(nlitune.export(study, out=study).folder).vocabulary for study in studies
    )
    assert np.linalg.norm(unit.vectors(["walrus", "man"]), axis=1) == pytest.approx(1)
    assert trained.vectors(["walrus", "zorg"]).any(1).tolist() == [False, True]


def test_weights_on_another_machine_are_located(project):
    shutil.rmtree(project / "home" / "checkpoints")
    with pytest.raises(NlituneError, match=f'"{socket.gethostname()}".*nlitune retrain --study'):
        nlitune.export(EBIM, out="model")
    assert not (project / "model").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("train.csv", "girl", "boy", 'dataset "mine", or their tokens, differ'),
        ("vectors.vec", "\nman ", "\nmen ", 'embedding "vec"'),
    ],
)
def test_changed_inputs_are_refused(project, file, old, new, message):
    edit(project / file, old, new)
    with pytest.raises(NlituneError, match=f"has changed.*{message}.*nlitune retrain"):
        nlitune.export(CONCAT, out="model")


def test_a_misspelt_study_gets_a_suggestion():
    with pytest.raises(NlituneError, match=f'Did you mean "{EBIM}"'):
        nlitune.export(EBIM.replace("tiny", "tinny"), out="model")


@pytest.mark.parametrize("name", ["notes.txt", ".hidden", "model.json"])
def test_a_foreign_folder_is_never_written(project, name):
    (project / "model").mkdir()
    (project / "model" / name).write_text("{}")
    with pytest.raises(NlituneError, match="is not empty"):
        nlitune.export(CONCAT, out="model", overwrite=True)
    assert files_in(project / "model") == {name: b"{}"}


@pytest.mark.parametrize("out", ["train.csv", "train.csv/model"])
def test_a_file_is_never_replaced(out):
    with pytest.raises(NlituneError, match=r"train\.csv is a file"):
        nlitune.export(CONCAT, out=out)


def test_another_model_is_replaced_only_on_request_and_other_files_stay(project):
    folder = project / "deep" / "model"
    nlitune.export(CONCAT, out=folder)
    (folder / "notes.txt").write_text("mine")
    nlitune.export(CONCAT, out=folder, vocabulary=1)
    with pytest.raises(NlituneError, match=f"the export of {CONCAT}.*--overwrite"):
        nlitune.export(EBIM, out=folder)
    nlitune.export(EBIM, out=folder, overwrite=True)
    assert nlitune.load_model(folder).provenance["study"] == EBIM
    assert files_in(folder)["notes.txt"] == b"mine"
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1


def test_another_study_of_the_same_name_replaces_no_model(project):
    nlitune.export(CONCAT, out="model")
    nlitune.optimize(CONCAT, storage="sqlite:///other.db", engine="reference")
    with pytest.raises(NlituneError, match=f"another study called {CONCAT}"):
        nlitune.export(CONCAT, out="model", storage="sqlite:///other.db")


def test_weights_that_do_not_give_the_recorded_loss_are_not_exported(project, monkeypatch):
    monkeypatch.setattr("nlitune.serving.exporting.loss", lambda *_: 9.0)
    with pytest.raises(NlituneError, match="no longer give its dev loss"):
        nlitune.export(CONCAT, out="model")


def test_a_full_disk_leaves_the_earlier_model_and_no_litter(project, monkeypatch):
    nlitune.export(CONCAT, out="model")
    before, entries = files_in(project / "model"), set(project.iterdir())

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", full)
    for out in ("model", "new"):
        with pytest.raises(NlituneError, match="No space left"):
            nlitune.export(EBIM, out=out, overwrite=True)
    assert files_in(project / "model") == before
    assert set(project.iterdir()) == entries


def test_a_checkpoint_with_one_changed_bit_is_not_exported(project):
    for path in Path("home/checkpoints").rglob("*.safetensors"):
        content = bytearray(path.read_bytes())
        content[-20] ^= 1
        path.write_bytes(content)
    with pytest.raises(NlituneError, match="weights are damaged here"):
        nlitune.export(CONCAT, out="model")
    assert not Path("model").exists()


def test_a_model_trained_without_premises_reads_none(project):
    edit(project / "nlitune.toml", "[datasets.mine]", "[datasets.mine]\npremises = false")
    nlitune.optimize(f"{CONCAT}.blind", engine="reference")
    nlitune.retrain(f"{CONCAT}.blind", out="model", engine="reference")
    table = nlitune.load_model("model").predict(["A man is running", "napping"], ["a girl"] * 2)
    assert table["p_yes"][0] == pytest.approx(table["p_yes"][1])
