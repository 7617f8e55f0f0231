"""`optimize` in one process, from the configuration to the stored trials."""

import errno
import logging
import pkgutil
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pandas as pd
import pytest
import torch

import nlitune
from nlitune import NlituneError
from nlitune.results.loading import load_results
from nlitune.results.tables import unpack_flags
from nlitune.training.reference import ReferenceEngine
from tests.toy import STUDY, write_project
from tests.workers.dashboard_actions import delete, optuna_storage, rename

pytestmark = pytest.mark.usefixtures("project")

SCORES = ["cell", "best_epoch", "epochs", "stop_reason", "dev_loss", "test_accuracy"]


def scores(run):
    return run.trials[SCORES].sort_values("cell", ignore_index=True)


def test_a_grid_trains_each_cell_once_and_a_rerun_nothing(storage, epochs_trained):
    run = nlitune.optimize(STUDY)
    assert run.complete
    assert set(zip(run.trials["learning_rate"], run.trials["hidden_size"], strict=True)) == {
        (rate, size) for rate in (1e-3, 1e-2, 1e-1) for size in (2, 4, 8)
    }
    assert list(run.trials["state"]) == ["COMPLETE"] * 9
    assert run.winners["dev_loss"].item() == run.trials["dev_loss"].min()
    assert run.winners["test_accuracy"].item() > 0.9

    pd.testing.assert_frame_equal(nlitune.optimize(STUDY).trials, run.trials)
    assert epochs_trained == [1, 2, 3, 4, 5, 6]


def test_the_stored_scores_agree_with_the_curves_and_the_predictions():
    nlitune.optimize(STUDY, max_epochs=30)
    results = load_results()
    trials = results.trials.set_index("trial")
    lowest = results.curves.loc[results.curves.groupby("trial")["dev_loss"].idxmin()]
    assert list(lowest["epoch"]) == list(trials["best_epoch"])
    assert list(lowest["dev_accuracy"]) == list(trials["dev_accuracy"])
    assert trials["best_epoch"].min() < 30
    right = results.predictions.set_index("system")["test_correct"].map(unpack_flags)
    assert [right[str(trial)].mean() for trial in trials.index] == list(trials["test_accuracy"])

    train, test = (pd.read_csv(f"{split}.csv")["label"] for split in ("train", "test"))
    assert set(trials["majority_test_accuracy"]) == {(test == train.mode()[0]).mean()}


def test_a_seed_repeats_whatever_the_global_generator_holds():
    first = nlitune.optimize(STUDY)
    torch.manual_seed(123)
    pd.testing.assert_frame_equal(scores(nlitune.optimize(STUDY, tag="again")), scores(first))
    repeats = nlitune.optimize(STUDY, seeds=3).trials
    assert list(repeats["study"].unique()) == [STUDY, f"{STUDY}.seed1", f"{STUDY}.seed2"]
    assert repeats["dev_loss"].is_unique


def test_a_higher_cap_continues_from_the_lower_one(epochs_trained):
    nlitune.optimize(STUDY, max_epochs=3)
    continued = nlitune.optimize(STUDY, max_epochs=5)
    assert epochs_trained == [1, 2, 3, 4, 5]
    fresh = nlitune.optimize(STUDY, max_epochs=5, tag="fresh")
    assert epochs_trained[5:] == [1, 2, 3, 4, 5]
    pd.testing.assert_frame_equal(scores(continued), scores(fresh), check_exact=True)


def test_a_higher_cap_keeps_the_trials_that_patience_stopped(tmp_path):
    write_project(tmp_path, "patience = 1")
    short = nlitune.optimize(STUDY, max_epochs=25)
    assert set(short.trials["stop_reason"]) == {"patience", "max_epochs"}
    continued, fresh = (nlitune.optimize(STUDY, max_epochs=28, tag=tag) for tag in (None, "fresh"))
    pd.testing.assert_frame_equal(scores(continued), scores(fresh), check_exact=True)


@pytest.mark.parametrize("pruner", ["median", "halving", "hyperband"])
def test_pruning_takes_effect_among_trials_that_run_together(pruner):
    run = nlitune.optimize(STUDY, pruner=pruner)
    pruned = run.trials.query("state == 'PRUNED'")
    assert 0 < len(pruned) < 9
    assert (pruned["epochs"] < 6).all()
    assert pruned["test_accuracy"].notna().all()
    assert run.winners["state"].item() == "COMPLETE"


def test_tpe_learns_from_results_repeats_and_can_be_extended():
    run = nlitune.optimize(STUDY, sampler="tpe", trials=16)
    trials = run.trials.set_index("cell").sort_index()
    assert list(trials["sampled_from"] > 0) == [False] * 10 + [True] * 6
    assert trials["learning_rate"].between(1e-3, 1e-1).all()
    assert trials["learning_rate"].is_unique
    again = nlitune.optimize(STUDY, sampler="tpe", trials=16, tag="again")
    pd.testing.assert_frame_equal(scores(again), scores(run))

    assert len(nlitune.optimize(f"{STUDY}.tpe").trials) == 16
    extended = nlitune.optimize(f"{STUDY}.tpe", trials=18).trials
    pd.testing.assert_frame_equal(extended[SCORES][:16], run.trials[SCORES])
    assert len(extended) == 18


@pytest.mark.parametrize(("fault", "state"), [("nan", "FAIL"), ("late_nan", "COMPLETE")])
def test_a_diverged_trial_is_recorded_and_never_retried(storage, monkeypatch, fault, state):
    monkeypatch.setenv("TOY_FAULT", fault)
    nlitune.optimize(STUDY)
    assert nlitune.optimize(STUDY, retry_failed=True).complete
    trials = nlitune.load_trials(all_attempts=True)
    assert len(trials) == 9
    diverged = trials.query("hidden_size == 4")
    assert set(zip(diverged["state"], diverged["stop_reason"], strict=True)) == {
        (state, "diverged")
    }
    assert diverged["dev_loss"].notna().all() == (state == "COMPLETE")
    assert set(trials.query("hidden_size != 4")["stop_reason"]) == {"max_epochs"}


def test_a_cell_that_raises_fails_after_three_tries_until_it_is_retried(monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "raise")
    run = nlitune.optimize(STUDY)
    assert not run.complete
    assert run.trials["state"].value_counts().to_dict() == {"COMPLETE": 6, "FAIL": 3}
    assert run.trials.query("state == 'FAIL'")["error"].str.contains("the toy broke").all()
    assert len(nlitune.load_trials(all_attempts=True)) == 6 + 3 * 3

    monkeypatch.delenv("TOY_FAULT")
    assert not nlitune.optimize(STUDY).complete
    retried = nlitune.optimize(STUDY, retry_failed=True)
    pd.testing.assert_frame_equal(scores(retried), scores(nlitune.optimize(STUDY, tag="sound")))


def test_values_that_a_model_refuses_fail_their_trial_and_the_study_finishes(
    monkeypatch, nlitune_cli
):
    monkeypatch.setenv("TOY_FAULT", "refuse")
    outcome = nlitune_cli("optimize", "--study", f"{STUDY}.tpe.e1", "--trials", 12)
    assert outcome.status == 0, outcome.err
    trials = nlitune.load_trials(all_attempts=True)
    failed = trials.query("state == 'FAIL'")
    assert set(failed["hidden_size"]) == {3}
    assert failed["error"].str.contains("the toy takes no 3").all()
    assert (len(trials) - len(failed), trials["cell"].is_unique) == (12, True)


@pytest.mark.parametrize("fault", ["exit", "nan"])
def test_a_study_with_no_winner_exits_with_1(tmp_path, monkeypatch, nlitune_cli, fault):
    write_project(tmp_path, "[spaces.four]\nhidden_size = 4")
    monkeypatch.setenv("TOY_FAULT", fault)
    assert nlitune_cli("optimize", "--study", f"{STUDY}.four").status == 1
    assert list(nlitune.load_trials()["state"]) == ["FAIL"]
    assert not nlitune.optimize(f"{STUDY}.four").complete


def test_a_full_disk_is_named_and_costs_only_the_last_epoch(monkeypatch, epochs_trained):
    def fills_up(_):
        if len(epochs_trained) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fills_up)
        with pytest.raises(NlituneError, match=r"checkpoint .*No space left"):
            nlitune.optimize(STUDY, checkpoint_seconds=0)
    assert not list(Path("home").rglob("*.partial"))
    resumed = nlitune.optimize(STUDY)
    assert epochs_trained == [1, 2, 3, 3, 4, 5, 6]
    assert len(list(Path("home/checkpoints").rglob("*.safetensors"))) == 9
    pd.testing.assert_frame_equal(scores(resumed), scores(nlitune.optimize(STUDY, tag="sound")))


@pytest.mark.parametrize("paused", ["before", "during"])
@pytest.mark.parametrize("seconds", [0, 3600], ids=["checkpoint", "last"])
def test_a_worker_that_wakes_inside_a_save_leaves_its_successors_files(
    monkeypatch, paused, seconds
):
    target = {"before": "nlitune.workers.writer.save_checkpoint", "during": "os.fsync"}[paused]
    original, found = pkgutil.resolve_name(target), []

    def files():
        return {file: file.read_bytes() for file in Path("home").rglob("*.safetensors")}

    def let_a_successor_finish(*arguments, **options):
        monkeypatch.setattr(target, original)
        with closing(sqlite3.connect("home/studies.db")) as connection, connection:
            connection.execute("UPDATE nlitune_workers SET expires = 0")
        found.extend([nlitune.optimize(STUDY).trials, files()])
        original(*arguments, **options)

    nlitune.optimize(STUDY, tag="fills-the-cache", trials=1, max_epochs=1)
    monkeypatch.setattr(target, let_a_successor_finish)
    woken = nlitune.optimize(STUDY, checkpoint_seconds=seconds, lease_seconds=3600)
    pd.testing.assert_frame_equal(woken.trials, found[0])
    assert files() == found[1]


def test_a_small_memory_budget_gives_smaller_cohorts_and_the_same_scores(
    monkeypatch, epochs_trained
):
    together = nlitune.optimize(STUDY)
    monkeypatch.setattr("nlitune.training.sizing.CPU_BUDGET", 44 * 250)
    apart = nlitune.optimize(STUDY, tag="apart")
    assert epochs_trained.count(1) > 2
    pd.testing.assert_frame_equal(scores(apart), scores(together), check_exact=True)


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("nlitune.toml", "batch_size = 24", "batch_size = 12", "batch_size was 24 and is now 12"),
        ("nlitune.toml", "[2, 4, 8]", "[2, 4]", r"hidden_size was \[2, 4, 8\]"),
        ("train.csv", "cat", "dog", 'pairs of dataset "tiny"'),
        ("mini.vec", "cat -1", "cat -2.5", 'vectors of embedding "mini"'),
    ],
)
def test_a_change_under_an_existing_name_is_refused(file, old, new, named):
    nlitune.optimize(STUDY, max_epochs=1)
    Path(file).write_text(Path(file).read_text().replace(old, new))
    with pytest.raises(NlituneError, match=f"{named}.*--tag"):
        nlitune.optimize(STUDY, max_epochs=1)
    assert nlitune.optimize(STUDY, max_epochs=1, tag="new").complete


def test_a_protocol_redefined_between_two_studies_is_not_pooled(project):
    nlitune.optimize(STUDY, max_epochs=1, seeds=2)
    assert len(nlitune.analyze().tables["setups"]) == 1
    project.write_text(project.read_text().replace("batch_size = 24", "batch_size = 12"))
    nlitune.optimize(STUDY, max_epochs=1, seed=2)
    assert len(nlitune.analyze().tables["setups"]) == 2


def test_reordered_values_and_moved_files_are_no_change(project, epochs_trained):
    nlitune.optimize(STUDY, max_epochs=1)
    Path("train.csv").rename("moved.csv")
    text = project.read_text().replace("[2, 4, 8]", "[8, 2, 4]").replace("train.csv", "moved.csv")
    project.write_text(text)
    assert nlitune.optimize(STUDY, max_epochs=1).complete
    assert epochs_trained == [1]


def test_a_renamed_study_goes_on_and_its_old_name_is_free(storage):
    nlitune.optimize(STUDY, trials=4)
    rename(STUDY, "<b>mine</b>'; --")
    renamed = nlitune.optimize("<b>mine</b>'; --")
    assert list(renamed.trials["trial"]) == list(range(9))
    fresh = nlitune.optimize(STUDY)
    pd.testing.assert_frame_equal(scores(fresh), scores(renamed))
    assert len(nlitune.load_trials()) == 18


@pytest.mark.parametrize("pruner", ["none", "median"])
def test_trials_that_end_while_the_dashboard_copies_them_are_not_trained_again(
    monkeypatch, epochs_trained, pruner
):
    expected = nlitune.optimize(STUDY, pruner=pruner, tag="expected")
    name, train = expected.trials["study"][0].removesuffix(".expected"), ReferenceEngine.train

    def copy_in_the_first_epoch(self, epoch, poll):
        if epoch == 1:
            with optuna_storage() as rdb:
                optuna.copy_study(
                    from_study_name=name, from_storage=rdb, to_storage=rdb, to_study_name="new"
                )
        return train(self, epoch, poll)

    monkeypatch.setattr(ReferenceEngine, "train", copy_in_the_first_epoch)
    nlitune.optimize(name)
    delete(name)
    epochs_trained.clear()
    pd.testing.assert_frame_equal(scores(nlitune.optimize("new")), scores(expected))
    assert not epochs_trained


def test_a_study_copied_to_another_database_opens_there():
    trials = nlitune.optimize(STUDY, max_epochs=1).trials
    with optuna_storage() as rdb:
        optuna.copy_study(
            from_study_name=f"{STUDY}.e1", from_storage=rdb, to_storage="sqlite:///b.db"
        )
    pd.testing.assert_frame_equal(nlitune.load_trials(storage="sqlite:///b.db"), trials)


def test_a_sampled_trial_with_no_score_does_not_count_towards_the_total(monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "nan")
    states = nlitune.optimize(STUDY, sampler="random", trials=12, max_epochs=1).trials["state"]
    assert (states == "COMPLETE").sum() == 12 < len(states)


def test_an_empty_space_runs_the_models_defaults_and_can_be_retried(tmp_path, monkeypatch):
    model = 'class = "tests.toy:Toy"\noptions = { hidden_size = 4 }\nspace = "nothing"'
    write_project(tmp_path, f"[spaces.nothing]\n[models.plain]\n{model}")
    monkeypatch.setenv("TOY_FAULT", "raise")
    assert not nlitune.optimize("tiny-plain-mini", max_epochs=1).complete
    monkeypatch.delenv("TOY_FAULT")
    assert len(nlitune.optimize("tiny-plain-mini", max_epochs=1, retry_failed=True).winners) == 1


def test_results_are_found_by_the_pattern_that_ran_them():
    nlitune.optimize("t*-toy-mini", max_epochs=1, trials=1, seeds=2)
    assert len(nlitune.load_trials("t*-toy-mini")) == 2
    assert len(nlitune.load_trials("t*-toy-mini.e1")) == 1
    with pytest.raises(NlituneError, match=f'Did you mean "{STUDY}.e1"'):
        nlitune.load_trials(STUDY)


def test_a_recreated_study_inherits_nothing(storage, epochs_trained):
    nlitune.optimize(STUDY, max_epochs=2)
    delete(f"{STUDY}.e2")
    assert len(nlitune.optimize(STUDY, max_epochs=2).trials) == 9
    assert epochs_trained == [1, 2, 1, 2]


def test_other_programs_studies_are_left_alone():
    nlitune.optimize(STUDY, max_epochs=1)
    with optuna_storage() as storage:
        optuna.create_study(storage=storage, study_name=STUDY).optimize(lambda _: 0.0, n_trials=1)
        running = optuna.load_study(storage=storage, study_name=STUDY).ask()
        running.set_user_attr("worker", {"host": "theirs"})
        optuna.copy_study(
            from_study_name=f"{STUDY}.e1",
            from_storage=storage,
            to_storage=storage,
            to_study_name="b",
        )
    assert set(nlitune.load_trials()["study"]) == {f"{STUDY}.e1", "b"}
    assert nlitune.optimize(STUDY, max_epochs=2).complete
    with pytest.raises(NlituneError, match="did not create"):
        nlitune.optimize(STUDY)
    with pytest.raises(NlituneError, match="is a copy of"):
        nlitune.optimize("b")


def test_a_glob_skips_a_study_without_inputs_but_a_name_does_not(tmp_path, caplog):
    write_project(tmp_path, '[embeddings.missing]\nen = "nowhere.vec"')
    with caplog.at_level(logging.WARNING):
        run = nlitune.optimize("tiny-toy-mi*", max_epochs=1)
    assert list(run.skipped) == ["tiny-toy-missing.e1"]
    assert "tiny-toy-missing.e1" in caplog.text
    assert not run.complete
    assert len(run.trials) == 9
    with pytest.raises(NlituneError, match=r"nowhere\.vec"):
        nlitune.optimize("tiny-toy-missing")


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("hidden_size = 2\nhiden = 3", 'no parameter "hiden"'),
        ("hidden_size = 2\nlearning_rate = -1.0", "learning_rate = -1.0: .* or equal to 0"),
        ("hidden_size = 2\nbatch_size = [0, 8]", "batch_size = 0"),
        ("hidden_size = 2\nseed = [1, 2]", 'cannot search "seed"'),
        ("hidden_size = { low = 2, high = 9 }", "a grid cannot"),
        ("learning_rate = 0.1", "hidden_size"),
    ],
)
def test_a_bad_space_is_refused_before_a_study_is_created(tmp_path, space, message):
    write_project(tmp_path, f"[spaces.bad]\n{space}")
    with pytest.raises(NlituneError, match=message):
        nlitune.optimize(STUDY, space="bad")
    with optuna_storage() as storage:
        assert not storage.get_all_studies()


def test_a_space_can_search_the_batch_size(tmp_path, epochs_trained):
    write_project(tmp_path, "[spaces.b]\nhidden_size = [2, 4]\nbatch_size = [8, 48]")
    trials = nlitune.optimize(STUDY, space="b", max_epochs=1).trials
    assert sorted(trials["batch_size"]) == [8, 8, 48, 48]
    assert epochs_trained == [1, 1]
