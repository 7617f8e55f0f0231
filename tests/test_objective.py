"""One objective and one configuration, from the command to every answer."""

import json
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn import metrics

import nlitune
from nlitune.results.loading import load_results
from tests import encoders, toy

SKEWED = "tiny-toy-mini.spread.e8"


@pytest.fixture
def skewed(tmp_path):
    """85% of the pairs have one class, and the hypothesis hints at it."""
    toy.write_project(
        tmp_path, "[spaces.spread]\nlearning_rate = [0.01, 0.1, 0.5]\nhidden_size = [2, 8]"
    )
    generator = np.random.default_rng(3)
    topics = np.array(
        [["cat", "dog", "fox", "hen", "owl"], ["red", "blue", "pink", "grey", "teal"]]
    )
    for split, size in {"train": 200, "dev": 100, "test": 100}.items():
        rare = np.arange(size) % 20 < 3
        hints = (generator.random((size, 3)) < np.where(rare, 0.65, 0.3)[:, None]).astype(int)
        words = topics[hints, generator.integers(0, 5, hints.shape)]
        premises = map(" ".join, generator.choice(topics.ravel(), (size, 4)))
        pairs = {"premise": premises, "hypothesis": map(" ".join, words)}
        pd.DataFrame(pairs | {"label": np.where(rare, "yes", "no")}).to_csv(
            f"{split}.csv", index=False
        )


@pytest.mark.parametrize("metric", ["f1", "mcc", "accuracy"])
def test_every_command_names_the_trial_that_is_best_by_the_metric(skewed, nlitune_cli, metric):
    status, out, err = nlitune_cli("optimize", "--study", SKEWED, "--metric", metric)
    assert status == 0, err
    name, column = f"tiny-toy-mini.spread.{metric}.e8", f"dev_{metric}"
    results = load_results(name)
    trials = results.trials.set_index("trial")
    winner = trials[column].idxmax()
    assert set(trials["metric"]) == {metric}
    assert metric != "f1" or winner != trials["dev_loss"].idxmin()
    assert f"trial {winner}," in out

    curves = results.curves.set_index("epoch").groupby("trial")[column]
    assert list(trials["best_epoch"]) == list(curves.idxmax())
    study = optuna.load_study(study_name=name, storage="sqlite:///home/studies.db")
    assert (study.best_trial.number, study.best_value) == (winner, trials.at[winner, column])
    assert list(study.best_trial.intermediate_values.values()) == list(curves.get_group(winner))

    model = nlitune.export(name, out="model")
    assert model.provenance["trial"] == winner
    dev = model.predict_file("dev.csv")
    answers = dev["label"], dev["prediction"]
    assert trials.at[winner, "dev_f1"] == pytest.approx(metrics.f1_score(*answers, average="macro"))
    assert trials.at[winner, "dev_mcc"] == pytest.approx(metrics.matthews_corrcoef(*answers))
    assert nlitune.optimize(name).winners["trial"].item() == winner
    assert nlitune.analyze(name, replay_seeds=0).tables["winners"]["trial"].item() == winner
    assert nlitune.confirm(name, seeds=2, baseline=False).parameters == study.best_params
    assert nlitune.compare(name).entries["confirmed"].item()


def test_the_default_objective_is_the_loss_and_the_other_metrics_are_recorded(skewed):
    run = nlitune.optimize(SKEWED)
    assert run.study.direction == optuna.study.StudyDirection.MINIMIZE
    assert run.winners["dev_loss"].item() == run.trials["dev_loss"].min() == run.study.best_value
    assert run.trials[["dev_f1", "dev_mcc"]].notna().all(axis=None)


def test_a_space_ranges_over_the_encoder(tmp_path):
    encoders.write_project(tmp_path, pairs=24)
    encoders.write_encoder(tmp_path / "other", "roberta", seed=1)
    with Path("nlitune.toml").open("a") as file:
        file.write('[embeddings.other]\nencoder = "other"\n')
    point = {"learning_rate": 5e-3, "batch_size": 8}
    alone = nlitune.optimize("signs-transformer-other", space=point, max_epochs=1).trials
    run = nlitune.optimize(
        "signs-transformer-small", space=point | {"encoder": ["small", "other"]}, max_epochs=1
    )
    trials = run.trials.set_index("encoder")
    assert list(trials["reused_from"][["small", "other"]]) == ["", alone["study"].item()]
    assert trials["dev_loss"].nunique() == 2

    for encoder, architecture in {"small": "bert", "other": "roberta"}.items():
        model = nlitune.export(
            run.study, trial=int(trials.at[encoder, "trial"]), out=encoder + "-out"
        )
        assert (model.provenance["embedding"], model.parameters["encoder"]) == (encoder, encoder)
        assert json.loads((model.folder / "config.json").read_text())["model_type"] == architecture
    winner = trials["dev_loss"].idxmin()
    assert nlitune.confirm(run.study, seeds=2, baseline=False).parameters["encoder"] == winner
    assert nlitune.compare(run.study).entries["confirmed"].item()
    assert nlitune.retrain(run.study, out="again").provenance["embedding"] == winner

    with pytest.raises(nlitune.NlituneError, match=r"encoder: .*needs a pretrained encoder"):
        nlitune.optimize("signs-transformer-small", space={"encoder": ["small", "glove"]})
