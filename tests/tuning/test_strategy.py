"""Which trial comes next, for encoders whose speed is given."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from nlitune import NlituneError
from nlitune.specs.spaces import Space
from nlitune.specs.study import Embedded, StudySpec
from nlitune.specs.trial import TrialConfig
from nlitune.tuning.budget import seconds_of
from nlitune.tuning.costs import Candidate
from nlitune.tuning.strategy import Strategy


def candidate(name, layers, answers=True):
    pairs = {"train": 4000, "dev": 500, "test": 1000}
    return Candidate(name, layers, 768, 0.3, answers, pairs, 25, layer_seconds=1e-4)


def strategy(*candidates, most_weights=10**9):
    base = TrialConfig(dataset="d", model="transformer", embedding="e", import_path="a:B")
    spec = StudySpec(
        name="d",
        base_name="d",
        base=base,
        protocol="finetune",
        space=Space.from_python({"batch_size": 32}),
        model_axes=("trained_layers",),
        encoders={c.name: Embedded(embedding=c.name, vectors="", encoder="") for c in candidates},
        dataset_settings={},
    )
    return Strategy(spec, list(candidates), most_weights)


def finished(number, point, f1, **changes):
    cell = SimpleNamespace(has_score="state" not in changes)
    row = {"state": "done", "stop_reason": "schedule", "epochs": 1} | changes
    return SimpleNamespace(trial=number, parameters=point, dev_score=-f1, cell=cell, **row)


def test_less_time_gives_fewer_pairs_before_it_gives_a_smaller_encoder():
    plan = strategy(candidate("small", 6), candidate("large", 24))
    points = [plan.next_point([], seconds) for seconds in (1000, 250, 100, 60)]
    assert [p["encoder"] for p in points] == ["large", "large", "small", "small"]
    shares = [p["train_share"] for p in points]
    assert 1 == shares[0] > shares[1]
    assert 1 > shares[2] > shares[3]
    for point, seconds in zip(points[1:], (250, 100, 60), strict=True):
        assert 0.8 * seconds < plan.seconds_for(point, []) <= seconds
    assert plan.next_point([], 35) is None
    assert plan.untrained_within(35).name == "small"
    assert plan.untrained_within(10) is None


@pytest.mark.parametrize(
    ("large", "pairs", "first"), [(0.9, 600, "small"), (0.9, 100, "large"), (0.95, 600, "large")]
)
def test_a_probe_that_is_sure_of_a_tie_prefers_the_encoder_that_gets_all_the_pairs(
    large, pairs, first
):
    plan = strategy(candidate("small", 6), candidate("large", 12))
    plan.learn({"small": 0.9, "large": large}, pairs)
    assert plan.next_point([], 170)["encoder"] == first


def test_only_encoders_that_could_open_are_probed():
    plan = strategy(candidate("a", 6), candidate("b", 24), candidate("plain", 6, answers=False))
    assert [c.name for c in plan.contenders(1000)] == ["a", "b"]
    assert [c.name for c in plan.contenders(100)] == ["a"]


def test_an_nli_checkpoint_on_few_pairs_goes_before_a_new_head_on_all():
    plan = strategy(candidate("nli", 24), candidate("plain", 6, answers=False))
    assert plan.next_point([], 250)["encoder"] == "nli"
    assert plan.next_point([], 110) is None  # the untrained checkpoint fits
    assert plan.next_point([], 70)["encoder"] == "plain"


def test_the_leader_gets_all_pairs_then_more_layers_and_no_point_comes_twice():
    plan = strategy(candidate("small", 6))
    tried = [finished(0, plan.next_point([], 60), 0.5)]
    for number in range(1, 7):
        tried.append(finished(number, plan.next_point(tried, 1e4), 0.5 + number / 100))
    points = [row.parameters for row in tried]
    assert [(p["train_share"], p["trained_layers"]) for p in points[1:4]] == [
        (1, 2),
        (1, 4),
        (1, 6),
    ]
    assert len({str(point) for point in points}) == 7


def test_an_interrupted_trial_costs_only_what_is_left_of_it():
    plan = strategy(candidate("small", 6))
    point = plan.next_point([], 250)
    tried = [finished(0, point, 0.5, state="waiting", epochs=1.67)]
    assert plan.next_point(tried, 60) == plan.promising_point(tried) == point


def test_a_second_worker_varies_the_running_trial_or_waits_for_it():
    plan = strategy(candidate("small", 6))
    tried = [finished(0, plan.next_point([], 250), 0.5, state="running")]
    assert plan.next_point(tried, 1e4)["trained_layers"] == 4
    assert (plan.next_point(tried, 60), plan.can_wait(tried, 60)) == (None, True)
    assert not plan.can_wait(tried, 10)


def test_no_more_layers_train_than_memory_holds():
    plan = strategy(candidate("small", 6), most_weights=20 * 10**6)
    tried = [finished(0, plan.next_point([], 1e4), 0.5)]
    assert {point["trained_layers"] for point in plan.ideas(tried)} == {2}


def test_more_time_looks_useful_only_while_trials_bring_gains():
    plan = strategy(candidate("small", 6))
    tried = [finished(0, plan.next_point([], 1e4), 0.9)]
    for number in (1, 2, 3):
        assert plan.promising_point(tried)
        tried.append(finished(number, plan.next_point(tried, 1e4), 0.8))
    assert plan.promising_point(tried) is None


@pytest.mark.parametrize("given", ["90s", "1m30s", "1.5 MIN", "1,5m", 90, timedelta(seconds=90)])
def test_a_time_may_be_spelt_in_many_ways(given):
    assert seconds_of(given) == 90


@pytest.mark.parametrize("given", ["10", "soon", "0s", -1, "31d", float("nan")])
def test_a_time_without_a_unit_or_out_of_range_is_refused(given):
    with pytest.raises(NlituneError, match="--time"):
        seconds_of(given)
