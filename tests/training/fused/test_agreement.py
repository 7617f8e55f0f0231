"""Each fused engine against the plain modules, autograd and `torch.optim.Adam`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nlitune.data.encoded import EncodedSplit, TokenIds
from nlitune.training.engine import State, TrialStart
from nlitune.training.engines import Backend
from nlitune.training.fused.cpu import engine as cpu_engine
from nlitune.training.fused.cpu import layers
from nlitune.training.fused.cuda.engine import CudaEngine
from nlitune.training.fused.triton import settings
from tests.comparisons import CPU, carry_on, relative_error, update_error
from tests.tasks import fresh_starts, generated_data, make_task

MODELS = ("simple", "cnn", "dual", "concat")
# Sizes below, at and across the padding, two of them in one stack.
POINTS = [
    {"hidden_size": 3, "learning_rate": 1e-2},
    {"hidden_size": 19, "learning_rate": 3e-3, "dropout": 0.2, "l2": 0.01},
    {"hidden_size": 32, "learning_rate": 1e-6, "dropout": 0.0},
]
DATA = generated_data(pairs=53, width=21, longest=12)  # the last batch is short

reference = Backend("reference", CPU).start


ON_A_GPU = [
    pytest.param(engine, marks=pytest.mark.cuda) for engine in ("fused", "triton", "wide triton")
]


@pytest.fixture(params=["cpu", "cuda code on a cpu", *ON_A_GPU])
def fused(request, monkeypatch):
    if request.param == "cpu":
        return Backend("fused", CPU).start
    if request.param == "cuda code on a cpu":
        return lambda data, starts: CudaEngine(data, starts, CPU)
    if request.param == "wide triton":  # all of POINTS would take the narrow kernels
        monkeypatch.setattr(settings, "narrow_units", lambda capability: 0)
    return Backend(request.param.removeprefix("wide "), torch.device("cuda", 0)).start


def assert_same_epoch(engine, expected, epoch, split):
    assert engine.train(epoch, carry_on) == pytest.approx(expected.train(epoch, carry_on), abs=1e-5)
    scores, wanted = engine.predict(split, carry_on), expected.predict(split, carry_on)
    assert scores.keys() == wanted.keys()
    for key in wanted:
        np.testing.assert_allclose(scores[key], wanted[key], atol=1e-4, strict=True)


@pytest.mark.parametrize("model", MODELS)
def test_every_gradient_matches_autograd(fused, model):
    """After one step, Adam's first moment is a tenth of the gradient."""
    task = make_task(model, generated_data(pairs=120, width=21, longest=12), batch_size=500)
    starts = fresh_starts(task, POINTS)
    engine, expected = fused(task.data, starts), reference(task.data, starts)
    assert_same_epoch(engine, expected, 1, task.data.dev)
    for key in starts:
        found, wanted = engine.state(key).first_moments, expected.state(key).first_moments
        assert found.keys() == wanted.keys()
        for name in wanted:
            assert found[name].shape == wanted[name].shape
            assert relative_error(found[name], wanted[name]) < 2e-5, name


@pytest.mark.parametrize("model", MODELS)
def test_epochs_match_while_trials_leave(fused, model):
    task = make_task(model, DATA)
    starts = fresh_starts(task, POINTS)
    engine, expected = fused(task.data, starts), reference(task.data, starts)
    for epoch, leaver in enumerate([1, 0, 2], 1):
        assert_same_epoch(engine, expected, epoch, DATA.dev)
        start = starts[leaver].state
        assert update_error(start, engine.state(leaver), expected.state(leaver)) < 0.01
        engine.remove(leaver)
        expected.remove(leaver)
    assert engine.train(4, carry_on) == engine.predict(DATA.dev, carry_on) == {}


def test_a_skipped_update_escapes_the_losses_but_not_the_weights(monkeypatch):
    adam = layers.adam

    def skipping(state, gradient, learning_rate, l2, step):
        if (learning_rate, step) != (1e-6, 5):
            adam(state, gradient, learning_rate, l2, step)

    monkeypatch.setattr(layers, "adam", skipping)
    task = make_task("concat", DATA)
    starts = fresh_starts(task, POINTS)
    engine, expected = cpu_engine.CpuEngine(task.data, starts), reference(task.data, starts)
    for epoch in (1, 2, 3):
        assert_same_epoch(engine, expected, epoch, DATA.dev)
    errors = [update_error(starts[k].state, engine.state(k), expected.state(k)) for k in starts]
    assert [error < 0.01 for error in errors] == [True, True, False]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "sentences",
    [[[1], [2], [], [1]], [[1, 2, 3], [1, 2, 3], [1, 2], [1, 2, 0], [1, 2, 0, 0], [*[1, 2] * 20]]],
    ids=["single words", "shared prefixes"],
)
def test_awkward_sentences(fused, model, sentences):
    split = EncodedSplit(
        TokenIds.from_lists(sentences * 2),
        TokenIds.from_lists(sentences + sentences[::-1]),
        np.arange(2 * len(sentences)) % 3,
    )
    task = make_task(model, replace(DATA, train=split), batch_size=len(split) - 1)
    starts = fresh_starts(task, POINTS[:1])
    assert_same_epoch(fused(task.data, starts), reference(task.data, starts), 1, split)


@pytest.mark.parametrize("model", MODELS)
def test_either_engine_continues_from_the_others_state(fused, model):
    task = make_task(model, DATA)
    fresh = fresh_starts(task, POINTS)
    for writer, reader in [(fused, reference), (reference, fused)]:
        first = writer(task.data, fresh)
        first.train(1, carry_on)
        # Trials 1 and 2 share a stack, and now differ in their count of steps.
        resumed = fresh | {key: replace(fresh[key], state=first.state(key)) for key in (0, 1)}
        second, expected = reader(task.data, resumed), writer(task.data, resumed)
        assert_same_epoch(second, expected, 2, DATA.dev)
        assert second.state(1).updates == 8
        assert second.state(2).updates == 4
        first.train(2, carry_on)
        assert update_error(fresh[1].state, second.state(1), first.state(1)) < 1e-3


def test_states_are_copies(fused):
    task = make_task("dual", DATA)
    starts = fresh_starts(task, POINTS)
    engine = fused(task.data, starts)
    before, weights = engine.state(1), engine.weights(1)
    engine.train(1, carry_on)
    initial = task.build(POINTS[1]).state_dict()
    assert before.first_moments == before.second_moments == {}
    for state in (before, State(weights), starts[1].state):
        torch.testing.assert_close(state.weights, initial, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_a_diverged_trial_touches_no_other(fused, model, poison):
    task = make_task(model, DATA)
    healthy = fresh_starts(task, POINTS)
    weights = {name: weight * poison for name, weight in healthy[2].state.weights.items()}
    engine = fused(task.data, healthy | {2: replace(healthy[2], state=State(weights))})
    losses, wanted = engine.train(1, carry_on), fused(task.data, healthy).train(1, carry_on)
    assert np.isnan(losses[2])
    assert np.isnan(engine.predict(DATA.dev, carry_on)[2]).all()
    assert (losses[0], losses[1]) == (wanted[0], wanted[1])


def test_saturated_gates_match(fused):
    task = make_task("simple", replace(DATA, vectors=DATA.vectors * 300))
    starts = fresh_starts(task, POINTS[2:])
    assert_same_epoch(fused(task.data, starts), reference(task.data, starts), 1, DATA.dev)


def test_a_models_options_and_a_points_batch_size_apply(fused):
    task = make_task(
        "concat", DATA, batching="buckets", arguments={"hidden_size": 5, "dropout": 0.1}
    )
    starts = fresh_starts(task, [{"batch_size": 7}, {"batch_size": 7, "dropout": 0.7}])
    assert_same_epoch(fused(task.data, starts), reference(task.data, starts), 1, DATA.dev)


def test_a_long_split_is_taken_in_parts(fused, monkeypatch):
    monkeypatch.setattr(cpu_engine, "PLANNED_PAIRS", 200)
    task = make_task("concat", generated_data(pairs=1100, longest=3), batch_size=128)
    starts = fresh_starts(task, POINTS[:1])
    assert_same_epoch(fused(task.data, starts), reference(task.data, starts), 1, task.data.train)


def test_trials_must_agree_on_the_batch_size(fused):
    task = make_task("concat", DATA)
    starts = fresh_starts(task, [{"hidden_size": 4, "batch_size": size} for size in (4, 8)])
    with pytest.raises(ValueError, match=r"one batch size and order, not .* 4, .* 8, "):
        fused(task.data, starts).train(1, carry_on)


def test_another_models_weights_are_refused(fused):
    simple, cnn = (fresh_starts(make_task(model, DATA), POINTS) for model in ("simple", "cnn"))
    with pytest.raises(ValueError, match="not those of this model"):
        fused(DATA, {key: TrialStart(simple[key].config, cnn[key].state) for key in simple})


def test_an_interrupt_stops_training_and_prediction(fused):
    def interrupt():
        raise KeyboardInterrupt

    task = make_task("concat", DATA)
    starts = fresh_starts(task, POINTS)
    with pytest.raises(KeyboardInterrupt):
        fused(task.data, starts).train(1, interrupt)
    with pytest.raises(KeyboardInterrupt):
        fused(task.data, starts).predict(DATA.dev, interrupt)
