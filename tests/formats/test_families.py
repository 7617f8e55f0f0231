"""A project, its home and model folders, as version 0.1.0 left them in study format 2.

Each of `TWINS` is there finished, and stopped by Ctrl-C after four of its six steps (`leaky` with
no time to release its cells). The worker of `TPE` was killed, so its newest rows are still in
SQLite's log. `expected/` has what that version itself read, exported and went on to. The archive is
never written again.
"""

import json
import re
import sys
import tarfile
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest

import nlitune
from tests.formats.postgresql import load_rows
from tests.serving.project import edit

TWINS = [
    "signs-transformer-small.rates.e2",  # a schedule, and three evaluations in an epoch
    "long-transformer-wide.rates.e2",  # pairs cut to the default 128 tokens, of 512 positions
    "tiny-own-mini",  # a user's class
    "single-concat-mini.two.short",  # one file, with digits and repeated premises
    "keyed-concat-mini.two.short",  # the same file, with `text` and `split_seed` set
    "leaky-concat-mini.two.short",  # half of the dev pairs are training pairs
]
CONFIRMED = "tiny-concat-mini.two.short"  # also has an interrupted `retrain`
TPE = "tiny-own-mini.tpe.ranges.e12"
FINISHED = [*(f"{study}.finished" for study in TWINS), CONFIRMED, "signs-joint-small.e2"]

HASHES = ["trial_key", "data_fingerprint", "settings_fingerprint"]  # a new format may change them
ROUNDING = {"rtol": 1e-3, "atol": 1e-5}  # of training on another processor


def extract(folder):
    with tarfile.open(Path(__file__).with_name("studies-2-families.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def rows_in_postgresql(postgres, tmp_path_factory):
    url = postgres.new_database()
    load_rows(extract(tmp_path_factory.mktemp("families")) / "home" / "studies.db", url)
    return url


@pytest.fixture(autouse=True)
def sample(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "own_mean", raising=False)  # other tests have one too
    extract(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for module in ("own_mean", "own_joint"):
        sys.modules.pop(module, None)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgres)])
def database(request, sample, monkeypatch):
    if request.param == "postgresql":
        server, rows = map(request.getfixturevalue, ("postgres", "rows_in_postgresql"))
        for file in Path("home").glob("studies.db*"):
            file.unlink()
        monkeypatch.setenv("NLITUNE_STORAGE", server.new_database(copy_of=rows))


@pytest.fixture
def listed(nlitune_cli):
    """What `nlitune trials` gives: the trials, their curves and their predictions."""

    def run(*options):
        files = ("--curves", "curves.csv", "--predictions", "predictions.csv")
        status, out, err = nlitune_cli("trials", "--format", "csv", *files, *options)
        assert status == 0, err
        return map(pd.read_csv, (StringIO(out), "curves.csv", "predictions.csv"))

    return run


def expected(name, study=None):
    table = pd.read_csv(f"expected/{name}.csv")
    return table[table["study"] == study] if study else table


def assert_same(found, recorded, rtol=1e-9, atol=0):
    """`found` has the recorded rows, and may have more columns."""
    assert len(recorded)
    order = [key for key in ("study", "trial", "epoch") if key in recorded]
    columns = recorded.columns.difference(HASHES)
    tables = (table.sort_values(order, ignore_index=True)[columns] for table in (found, recorded))
    pd.testing.assert_frame_equal(*tables, check_dtype=False, rtol=rtol, atol=atol)


def assert_answers(model, name, atol=1e-5):
    recorded = pd.read_csv(f"expected/{name}.csv", keep_default_na=False)
    found = model.predict(recorded["premise"], recorded["hypothesis"])
    pd.testing.assert_frame_equal(found[recorded.columns], recorded, atol=atol)


def assert_continued(listed, study):
    trials, curves, _ = listed("--study", study)
    for found, name in ((trials, "continued-trials"), (curves, "continued-curves")):
        # A parameter of another study is an empty column.
        recorded = expected(name, study).dropna(axis="columns", how="all")
        assert_same(found, recorded.drop(columns="seconds", errors="ignore"), **ROUNDING)


def test_everything_opens_whole(database, listed):
    for found, name in zip(listed("--all"), ("trials", "curves", "predictions"), strict=True):
        # The trials that were RUNNING have lost their workers.
        assert_same(found, expected(name).replace({"state": {"RUNNING": "WAITING"}}))


def test_finished_trials_are_not_trained_again(database, listed):
    assert nlitune.optimize(FINISHED).complete
    trials, *_ = listed("--all")
    recorded = expected("trials").replace({"state": {"RUNNING": "WAITING"}})
    # Training again would add a row, or change its `seconds`.
    assert_same(*(table[table["study"] != TPE] for table in (trials, recorded)))


@pytest.mark.parametrize("twin", TWINS)
def test_an_interrupted_study_goes_on_to_the_same_result(database, listed, caplog, twin):
    caplog.set_level("INFO")
    assert nlitune.optimize(f"{twin}.interrupted", engine="reference").complete
    assert ("after epoch 1.3" if "transformer" in twin else "after epoch 4") in caplog.text
    assert_continued(listed, f"{twin}.interrupted")


@pytest.mark.parametrize(
    ("dataset", "keys"),
    [("single", 'split_by = "pair"\ntext = "letters"\n'), ("leaky", "")],
)
def test_a_new_study_has_the_old_data_only_with_the_changelogs_keys(dataset, keys):
    def data_of(tag):
        run = nlitune.optimize(f"{dataset}-concat-mini.two.short.{tag}", engine="reference")
        assert run.trials["dev_top_share"].between(1 / 3, 1).all()  # also where it was migrated
        return set(run.trials["data_fingerprint"])

    old = data_of("finished")
    assert data_of("new") != old
    edit(Path("nlitune.toml"), f"{dataset}]\n", f"{dataset}]\n{keys}remove_leaks = false\n")
    assert data_of("as_before") == old


def test_a_study_keeps_the_labels_that_it_began_with(listed):
    """That version took `label` beside `gold`, and knew nothing of Prodigy's answers."""
    pairs = pd.read_csv("pairs.csv", keep_default_na=False)
    pairs.assign(gold="other", answer="reject").to_csv("pairs.csv", index=False)
    study = "single-concat-mini.two.short.interrupted"
    assert nlitune.optimize(study, engine="reference").complete
    assert_continued(listed, study)
    with pytest.raises(nlitune.NlituneError, match='"label" or "gold", and they differ'):
        nlitune.optimize("single-concat-mini.two.short.new")


def test_a_killed_search_goes_on_to_the_same_result(database, listed, caplog):
    caplog.set_level("INFO")
    left = expected("trials", TPE)
    assert set(left["state"]) == {"COMPLETE", "PRUNED", "RUNNING"}
    assert nlitune.optimize(TPE, engine="reference").complete
    assert re.search(r"resuming .* after epoch", caplog.text)
    assert_continued(listed, TPE)
    ended = left[left["state"] != "RUNNING"]
    trials, *_ = listed("--study", TPE)
    assert_same(trials[trials["trial"].isin(ended["trial"])], ended[["trial", "seconds"]])


def test_an_interrupted_retraining_goes_on_to_the_same_model(database, caplog):
    caplog.set_level("INFO")
    model = nlitune.retrain(CONFIRMED, out="model", seed=3, engine="reference")
    assert "after epoch 4" in caplog.text
    assert_answers(model, "answers/retrained", atol=1e-3)


@pytest.mark.parametrize("study", FINISHED)
def test_a_winner_exports_with_the_same_answers(study):
    nlitune.export(study, out="model")
    assert_answers(nlitune.load_model("model"), f"answers/{study}")


def test_the_confirmation_is_found_and_not_trained_again(database):
    before = nlitune.load_trials(all_attempts=True)
    [entry] = nlitune.compare(CONFIRMED).to_dict()["entries"]
    [recorded] = json.loads(Path("expected/compare.json").read_text())["entries"]
    assert entry["seeds"] == 2
    # That version gave the seeds' mean. The winner's own is what chose it.
    recorded["dev_loss"] = nlitune.load_trials(CONFIRMED)["dev_loss"].min()
    assert {key: entry[key] for key in recorded} == pytest.approx(recorded)

    confirmed = nlitune.confirm(CONFIRMED, seeds=2).to_dict()
    recorded = json.loads(Path("expected/confirm.json").read_text())
    assert (confirmed["seeds"], confirmed["parameters"]) == ([1001, 1002], recorded["parameters"])
    for found, old in ((confirmed, recorded), (confirmed["no_premise"], recorded["no_premise"])):
        for score in ("test_accuracy", "test_f1"):
            assert found[score]["values"] == old[score]["values"]
    after = nlitune.load_trials(all_attempts=True)
    noted = after[after["test_fingerprint"] != ""]  # a study gets it once it has met its data
    assert list(noted["confirms"]) == [CONFIRMED] * 4
    after["test_fingerprint"] = ""
    assert_same(*(table[table["study"] != TPE] for table in (after, before)))


@pytest.mark.parametrize(
    "folder", ["no-premises", "self-split", "long-pairs", "own-class", "own-encoder"]
)
def test_a_model_folder_alone_gives_its_answers(folder):
    for needless in ("nlitune.toml", "own_mean.py", "own_joint.py", "mini.vec"):
        Path(needless).unlink()
    for needless in ("home", "small", "wide"):
        Path(needless).rename(f"{needless}-gone")
    model = nlitune.load_model(f"models/{folder}", trust_code=folder.startswith("own"))
    assert_answers(model, f"models/{folder}")


def test_a_model_is_evaluated_on_the_split_that_it_was_trained_with(caplog):
    model = nlitune.load_model("models/self-split")
    name, recorded = (model.provenance[key] for key in ("dataset", "results"))
    assert nlitune.evaluate(model, name).accuracy == pytest.approx(recorded["test_accuracy"])
    assert "Not checked" not in caplog.text
    edit(Path("nlitune.toml"), f"{name}]", f"{name}]\nsplit_fractions = [0.4, 0.3, 0.3]")
    with pytest.raises(nlitune.NlituneError, match="may hold its training pairs"):
        nlitune.evaluate(model, name)
