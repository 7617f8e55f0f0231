"""`confirm`, on the toy corpus."""

import statistics
from pathlib import Path

import pandas as pd
import pytest

import nlitune
from tests.toy import STUDY

SPACE = {"learning_rate": [1e-4, 0.1], "hidden_size": 4}


@pytest.fixture
def run(project):
    return nlitune.optimize(STUDY, space=SPACE)


def repeats():
    return nlitune.load_trials().query("confirms != ''")


def test_the_winner_is_trained_under_new_seeds(run, nlitune_cli, compiles):
    command = ["confirm", "--study", run.study.study_name, "--seeds", 3, "--format"]
    found = nlitune_cli(*command, "json").json
    assert found["parameters"] == {"learning_rate": 0.1, "hidden_size": 4}
    assert len(set(found["seeds"]) - {0}) == 3

    # The same as an ordinary study of that point and seed, in a database that has nothing to reuse.
    alone = nlitune.optimize(
        STUDY, space=found["parameters"], seed=found["seeds"][1], storage="sqlite:///other.db"
    )
    for name in ("test_accuracy", "test_f1"):
        values = found[name]["values"]
        assert values[1] == alone.trials[name].item()
        assert found[name]["mean"] == pytest.approx(statistics.mean(values))
        assert found[name]["sd"] == pytest.approx(statistics.stdev(values))

    # The toy's label counts the sentences of one topic, so the hypothesis gives half of it.
    assert found["no_premise"]["test_accuracy"]["mean"] < 0.75 < found["test_accuracy"]["mean"]
    assert found["premise_gain"]["p"] < 0.05
    commonest = pd.read_csv("train.csv")["label"].mode().item()
    assert found["majority_accuracy"] == (pd.read_csv("test.csv")["label"] == commonest).mean()
    assert compiles(nlitune_cli(*command, "latex").out)

    (entry,) = nlitune.compare([run.study]).entries.itertuples()
    assert (entry.seeds, entry.trials, entry.weights) == (3, 2, (8 + 1) * 4 + (4 + 1) * 3)
    assert entry.test_accuracy == pytest.approx(found["test_accuracy"]["mean"])


def test_only_what_is_missing_is_trained(run, monkeypatch):
    first = nlitune.confirm(run.study, seeds=2, baseline=False)
    monkeypatch.setenv("TOY_FAULT", "raise")
    assert nlitune.confirm(run.study, seeds=2, baseline=False) == first
    more = nlitune.confirm(run.study, seeds=3, baseline=False)
    assert (more.test_accuracy, len(more.failed)) == (first.test_accuracy, 1)
    assert "no result" in str(more)

    # Any worker can finish it.
    monkeypatch.delenv("TOY_FAULT")
    assert nlitune.optimize(more.failed, retry_failed=True).complete
    monkeypatch.setenv("TOY_FAULT", "raise")
    assert len(nlitune.confirm(run.study, seeds=3, baseline=False).seeds) == 3


def test_the_seed_that_chose_is_never_used(project):
    run = nlitune.optimize(STUDY, space=SPACE, seed=1002, sampler="tpe", trials=2)
    assert nlitune.confirm(run.study, seeds=2, baseline=False).seeds == (1001, 1003)


def test_a_new_winner_is_confirmed_afresh(project):
    run = nlitune.optimize(STUDY, space=SPACE | {"learning_rate": [1e-6, 1e-4]})
    old = nlitune.confirm(run.study, seeds=1, baseline=False)
    run.study.enqueue_trial({"learning_rate": 0.1, "hidden_size": 4})
    nlitune.optimize(run.study.study_name)
    new = nlitune.confirm(run.study, seeds=1, baseline=False)
    assert new.parameters == run.study.best_params != old.parameters
    assert new.test_accuracy.sd is None
    assert len(repeats()) == 2


def test_mistakes_are_named(run, nlitune_cli, monkeypatch):
    def refusal(*arguments):
        status, out, err = nlitune_cli("confirm", "--no-baseline", "--study", *arguments)
        assert (status, out) == (1, "")
        return err

    name = run.study.study_name
    assert "from 1 to 1,000" in refusal(name, "--seeds", 10**9)
    assert "Did you mean" in refusal(name[:-1])
    monkeypatch.setenv("TOY_FAULT", "nan")
    assert "No seed has a result" in refusal(name, "--seeds", 1)
    Path("test.csv").write_text(Path("dev.csv").read_text())
    assert f'Since "{name}" was run' in refusal(name)
    assert len(repeats()) == 1
