import shutil
import signal
from pathlib import Path

import pytest

import nlitune
from nlitune import NlituneError
from nlitune.training.cohort import Cohort
from tests.serving.project import CONCAT, EBIM, edit, winner_of

pytestmark = pytest.mark.usefixtures("project")


def weights_in(folder):
    return Path(folder, "weights.safetensors").read_bytes()


def test_on_the_same_data_it_finds_the_winners_weights_again_with_no_checkpoint(project):
    nlitune.export(EBIM, out="exported")
    shutil.rmtree(project / "home" / "checkpoints")
    trials = nlitune.load_trials()
    model = nlitune.retrain(EBIM, out="retrained")
    assert weights_in("retrained") == weights_in("exported")
    assert model.provenance["results"]["test_accuracy"] == winner_of(EBIM)["test_accuracy"]
    assert nlitune.load_trials().equals(trials)
    assert not list((project / "home").rglob("*.safetensors"))


def test_on_another_dataset_it_takes_that_ones_labels():
    options = {"protocol": "quick", "max_epochs": 2, "seed": 3, "engine": "reference"}
    nlitune.retrain(CONCAT, out="model", dataset="larger", **options)
    model = nlitune.load_model("model")
    origin = model.provenance
    assert model.labels == ("contradiction", "entailment")
    assert (origin["command"], origin["dataset"], origin["seed"]) == ("retrain", "larger", 3)
    assert (origin["protocol"]["name"], origin["results"]["epochs"]) == ("quick", 2)
    assert model.parameters["learning_rate"] == winner_of(CONCAT)["learning_rate"]


@pytest.fixture
def epochs(monkeypatch):
    """Every epoch begun, from those of a `retrain` that was interrupted in its third."""
    advance, epochs = Cohort.advance, []

    def interrupted_once(cohort, poll):
        epochs.append(cohort.trials[0].epochs + 1)
        if epochs == [1, 2, 3]:
            signal.raise_signal(signal.SIGINT)
        advance(cohort, poll)

    monkeypatch.setattr(Cohort, "advance", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        nlitune.retrain(EBIM, out="model")
    return epochs


def test_it_continues_after_an_interruption(epochs):
    assert not Path("model").exists()
    nlitune.retrain(EBIM, out="model")
    nlitune.export(EBIM, out="exported")
    assert epochs == [1, 2, 3, 3]
    assert weights_in("model") == weights_in("exported")


def test_a_cap_below_the_interrupted_epoch_is_kept_and_loses_nothing(epochs):
    assert nlitune.retrain(EBIM, out="short", max_epochs=1).provenance["results"]["epochs"] == 1
    nlitune.retrain(EBIM, out="model")
    assert epochs == [1, 2, 3, 1, 3]


def test_changed_data_is_announced(project, caplog):
    edit(project / "train.csv", "girl", "boy")
    nlitune.retrain(CONCAT, out="model", engine="reference")
    assert 'dataset "mine", or their tokens, differ. Training on today' in caplog.text


def test_divergence_saves_no_model(project):
    edit(project / "own_mean.py", "return self", "return float('nan') * self")
    with pytest.raises(NlituneError, match="diverged in its first epoch"):
        nlitune.retrain("mine-own-vec.e3", out="model")
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "lager"}, 'Did you mean "larger"'),
        ({"protocol": "quik"}, 'Did you mean "quick"'),
        ({"max_epochs": 0}, "--max-epochs must be at least 1"),
        ({"seed": -1}, "--seed must be at least 0"),
        ({"out": "."}, "is not empty"),
    ],
)
def test_a_mistake_is_found_before_any_training(options, message, monkeypatch):
    monkeypatch.delattr(Cohort, "advance")
    with pytest.raises(NlituneError, match=message):
        nlitune.retrain(CONCAT, **{"out": "model"} | options)
