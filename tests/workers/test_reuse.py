"""No trial is trained twice under one key, and none counts under another."""

import shutil
from pathlib import Path

import optuna
import pandas as pd
import pytest

import nlitune
from nlitune.results.loading import load_results
from tests.serving.project import edit
from tests.toy import STUDY, write_project
from tests.workers.dashboard_actions import delete, optuna_storage

pytestmark = pytest.mark.usefixtures("project")

LARGER = {"learning_rate": [1e-3, 1e-2, 1e-1, 0.3], "hidden_size": [2, 4, 8]}
SCORES = ["best_epoch", "epochs", "stop_reason", "dev_loss", "test_accuracy", "test_f1"]


def by_point(study):
    results = load_results(study)
    trials = results.trials.assign(system=lambda rows: rows["trial"].astype(str))
    rows = trials.merge(results.predictions).merge(results.curves, on=["study", "trial"])
    kept = ["epoch", "train_loss", "dev_loss_y", "test_correct", "weights", "test_f1", "best_epoch"]
    return rows.set_index(["learning_rate", "hidden_size"])[kept].sort_index(kind="stable")


def finals():
    return sorted(Path("home/checkpoints").rglob("*.final.safetensors"))


def test_a_larger_grid_trains_only_its_new_cells_and_outlives_its_donor(
    storage, epochs_trained, monkeypatch, tmp_path
):
    nlitune.optimize(STUDY)
    donors = {file.parent for file in finals()}
    extended = nlitune.optimize(STUDY, space=LARGER)
    name = extended.study.study_name
    assert epochs_trained.trials == 12 * 6
    assert extended.trials["reused_from"].value_counts().to_dict() == {STUDY: 9, "": 3}
    assert nlitune.load_trials()["trial_key"].nunique() == 12

    delete(STUDY)
    shutil.rmtree(*donors)
    reused = by_point(name)
    old = {"learning_rate": [1e-1], "hidden_size": [8]}
    third = nlitune.optimize(STUDY, space=old)
    assert third.trials["reused_from"].item() == STUDY
    labelled = nlitune.export(third.study.study_name, out="model").predict_file("test.csv")
    accuracy = (labelled["prediction"] == labelled["label"]).mean()
    assert accuracy == third.trials["test_accuracy"].item()
    assert epochs_trained.trials == 12 * 6

    monkeypatch.setenv("NLITUNE_STORAGE", f"sqlite:///{tmp_path / 'fresh.db'}")
    nlitune.optimize(STUDY, space=LARGER)
    pd.testing.assert_frame_equal(by_point(name), reused, check_exact=True)


@pytest.mark.parametrize("change", [{"tag": "again"}, {"seed": 1}, {"max_epochs": 5}])
def test_another_key_or_a_lower_cap_trains_afresh(change):
    nlitune.optimize(STUDY, trials=2)
    assert set(nlitune.optimize(STUDY, trials=2, **change).trials["reused_from"]) == {""}


def test_other_pairs_or_another_protocol_under_the_same_names_are_not_reused(project):
    nlitune.optimize(STUDY, max_epochs=1)
    project.write_text(project.read_text().replace("batch_size = 24", "batch_size = 12"))
    assert set(nlitune.optimize(STUDY, space=LARGER, max_epochs=1).trials["reused_from"]) == {""}
    Path("train.csv").write_text(Path("train.csv").read_text().replace("cat", "dog"))
    trials = nlitune.optimize(STUDY, pruner="median", max_epochs=1).trials
    assert set(trials["reused_from"]) == {""}


def test_a_result_without_weights_is_reused_only_if_it_cannot_win(project, epochs_trained):
    edit(project, "[models.toy]", "[models.toy]\nkeep_weights = 1")
    worst = nlitune.optimize(STUDY, max_epochs=1).trials.sort_values("dev_loss").iloc[-1]
    assert nlitune.optimize(STUDY, space=LARGER, max_epochs=1).complete
    assert epochs_trained.trials == 12

    point = {name: [worst[name]] for name in ("learning_rate", "hidden_size")}
    alone = nlitune.optimize(STUDY, space=point, max_epochs=1).study.study_name
    assert epochs_trained.trials == 13
    model = nlitune.export(alone, out="model")
    assert model.provenance["results"]["dev_loss"] == worst["dev_loss"]


def test_a_pruned_trial_is_continued_by_a_study_that_does_not_prune(epochs_trained):
    pruned = nlitune.optimize(STUDY, pruner="median").trials
    assert "PRUNED" in set(pruned["state"])
    whole = nlitune.optimize(STUDY)
    assert epochs_trained.trials == 9 * 6
    origins = [trial.user_attrs.get("continued_from") for trial in whole.study.trials]
    assert origins == [f"{STUDY}.median" if s == "PRUNED" else None for s in pruned["state"]]
    fresh = nlitune.optimize(STUDY, storage="sqlite:///fresh.db").trials
    pd.testing.assert_frame_equal(whole.trials[SCORES], fresh[SCORES], check_exact=True)


def test_another_study_takes_a_pruned_trials_checkpoint_and_not_its_verdict(epochs_trained):
    first = nlitune.optimize(STUDY, pruner="median").trials
    pruned = first.query("state == 'PRUNED'").iloc[0]
    space = {"learning_rate": [pruned["learning_rate"]], "hidden_size": [pruned["hidden_size"]]}
    epochs_trained.clear()
    (alone,) = nlitune.optimize(STUDY, pruner="median", space=space).study.trials  # it has no rival
    assert alone.state.name == "COMPLETE"
    assert alone.user_attrs["continued_from"] == f"{STUDY}.median"
    assert "reused_from" not in alone.user_attrs
    assert epochs_trained == list(range(pruned["epochs"] + 1, 7))
    fresh = nlitune.optimize(STUDY, space=space, storage="sqlite:///fresh.db").study.trials[0]
    assert alone.intermediate_values == fresh.intermediate_values


def test_a_study_takes_its_own_verdict_on_a_point_that_is_proposed_again(epochs_trained):
    options = {"space": {"hidden_size": [2]}, "sampler": "random", "trials": 3}
    pruner = optuna.pruners.ThresholdPruner(upper=0.0, n_warmup_steps=2)
    trials = nlitune.optimize(STUDY, pruner=pruner, **options).trials
    assert list(trials["state"]) == ["PRUNED"] * 3
    assert list(trials["epochs"]) == [2] * 3
    assert epochs_trained == [1, 2]


def test_a_damaged_checkpoint_is_named_and_its_cell_trained_again(caplog, epochs_trained):
    nlitune.optimize(STUDY, max_epochs=3)
    content = bytearray(finals()[0].read_bytes())
    content[-40] ^= 1
    (damaged := finals()[0]).write_bytes(content)
    longer = nlitune.optimize(STUDY).trials
    assert damaged.name in caplog.text
    assert epochs_trained.trials == 9 * 6 + 3
    fresh = nlitune.optimize(STUDY, storage="sqlite:///fresh.db").trials
    pd.testing.assert_frame_equal(longer[SCORES], fresh[SCORES], check_exact=True)


def test_trials_added_from_another_study_do_not_count():
    other = nlitune.optimize(STUDY, max_epochs=1, seed=1).study
    part = nlitune.optimize(STUDY, max_epochs=1, trials=1)
    part.study.add_trials(other.trials)
    pd.testing.assert_frame_equal(nlitune.load_trials(f"{STUDY}.e1"), part.trials)
    whole = nlitune.optimize(STUDY, max_epochs=1).trials
    fresh = nlitune.optimize(STUDY, max_epochs=1, storage="sqlite:///fresh.db").trials
    pd.testing.assert_frame_equal(whole[SCORES], fresh[SCORES], check_exact=True)


@pytest.mark.parametrize("sampler", ["grid", "random"])
def test_a_copy_in_another_database_harms_no_checkpoint_of_the_original(sampler):
    name = nlitune.optimize(STUDY, sampler=sampler, trials=2, max_epochs=2).study.study_name
    with optuna_storage() as rdb:
        optuna.copy_study(from_study_name=name, from_storage=rdb, to_storage="sqlite:///b.db")
    optuna.load_study(study_name=name, storage="sqlite:///b.db").ask()  # shifts its numbers
    nlitune.optimize(name, trials=9)
    originals = {file: file.read_bytes() for file in finals()}
    assert nlitune.optimize(name, trials=9, storage="sqlite:///b.db").complete
    assert all(file.read_bytes() == content for file, content in originals.items())
    for storage in (None, "sqlite:///b.db"):
        assert nlitune.export(name, out=f"model-{bool(storage)}", storage=storage)


def test_a_warm_start_takes_the_sources_order_and_none_of_its_scores(tmp_path):
    write_project(tmp_path, '[datasets.other]\nlanguage = "en"\nfile = "train.csv"')
    source = nlitune.optimize("other-toy-mini").trials.sort_values("dev_loss")
    best = source[["learning_rate", "hidden_size"]][:3].to_numpy().tolist()
    for sampler in ("grid", "tpe", optuna.samplers.TPESampler(seed=0)):
        trials = nlitune.optimize(STUDY, warm_start="*-toy-mini", sampler=sampler, trials=4).trials
        assert trials[["learning_rate", "hidden_size"]][:3].to_numpy().tolist() == best
        assert len(trials) == 4
        assert not set(trials["dev_loss"]) & set(source["dev_loss"])
    assert len(nlitune.optimize(STUDY, warm_start="other-toy-mini").trials) == 9
    assert nlitune.load_trials()["study"].nunique() == 4
    with pytest.raises(nlitune.NlituneError, match='other than "tiny"'):
        nlitune.optimize(STUDY, warm_start="tiny-*")
