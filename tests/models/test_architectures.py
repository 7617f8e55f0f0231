"""What holds for a tiny model of every common family, against its own `forward`."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.models import packing, stack
from nlitune.models.packed import Packed
from nlitune.models.pretrained import load_once
from nlitune.training.engine import State, TrialStart
from nlitune.training.reference import ReferenceEngine, predict_pairs
from tests.encoders import LABELS
from tests.models.test_transformer import CPU, POINT, make_task, train

ENCODERS = ["bert", "distilbert", "roberta", "deberta-v2", "modernbert", "electra", "mpnet"]
DECODERS = ["gpt2", "llama", "qwen2", "bloom"]
FAMILIES = [*ENCODERS, *DECODERS, "bart", "t5"]
ROWS = np.arange(20)


def variant(architecture, **settings):
    return make_task(architecture, pairs=40, encoder=settings, evaluations=1)


def alone(model, tokenizer, text):
    """A Hugging Face model's log-probabilities, one pair at a time and with no padding."""
    inputs = [tokenizer(*pair, return_tensors="pt") for pair in zip(*text.sides, strict=True)]
    return torch.cat([model(**each).logits for each in inputs]).log_softmax(1)


def trained(task, point):
    network = task.build(point)
    network.load_state_dict(train(task, point, 1)[0].weights(0))
    return network


def changed(task, point):
    """The base model's weights that an epoch changes."""
    network = trained(task, point)
    before = network.encoder.network.base_model.state_dict()
    after = network.standalone().base_model.state_dict()
    return {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize("architecture", FAMILIES)
def test_every_family_keeps_the_contract(architecture, caplog):
    task = variant(architecture)
    text, top = task.data.dev.text.take(ROWS[:6]), POINT | {"trained_layers": 1}

    # Only the top layer and the head train.
    assert not [name for name in changed(task, POINT | {"trained_layers": 0}) if "pool" not in name]
    moved = [name for name in changed(task, top) if "pool" not in name]
    assert moved
    assert all(".2." in name and not name.startswith("encoder.block") for name in moved)

    # A batch that starts from the cache has the scores of its pairs alone.
    shutil.rmtree(Home.locate().frozen)
    network = trained(task, top)
    found = predict_pairs(network, text)
    assert len(list(Home.locate().frozen.glob("*/*.f32"))) == 2 + 1
    assert "at every step" not in caplog.text
    with torch.no_grad():
        expected = alone(network.standalone().eval(), network.encoder.tokenizer, text)
    np.testing.assert_allclose(found, expected, atol=2e-5)

    # `dropout` reaches whatever drops, and nothing that is frozen.
    def is_random(point):
        network = task.build(point).train()
        return not torch.equal(network.score(text, ROWS[:6]), network.score(text, ROWS[:6]))

    assert not is_random({"dropout": 0.0})
    assert is_random({"dropout": 0.5, "trained_layers": 1})
    network = task.build({"dropout": 0.5, "trained_layers": 1}).train()
    assert [layer.training for layer in stack.layers(network.network)][-2:] == [False, True]


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("deberta-v2", {}),
        ("deberta-v2", {"position_buckets": 256}),
        ("deberta-v2", {"position_buckets": -1, "max_relative_positions": 5}),
        ("deberta-v2", {"share_att_key": False, "norm_rel_ebd": "none"}),
        ("deberta-v2", {"position_biased_input": True, "type_vocab_size": 2}),
        ("modernbert", {}),
        ("modernbert", {"classifier_pooling": "cls", "attention_bias": True, "mlp_bias": True}),
    ],
    ids=str,
)
def test_the_fast_path_has_the_losses_and_gradients_of_forward(architecture, settings, monkeypatch):
    monkeypatch.setattr(packing, "GROUP_COST", 200)
    task = variant(architecture, **settings).but(l2=0.1)  # so that all the embeddings are weights
    ours, text = task.build({"dropout": 0.0}).train(), task.data.train.text
    theirs = copy.deepcopy(ours.network)
    assert isinstance(ours.path, Packed)
    found, expected = ours.score(text, ROWS), alone(theirs, ours.encoder.tokenizer, text.take(ROWS))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)
    for scores in (found, expected):
        scores[ROWS, task.data.train.labels[ROWS]].mean().backward()
    gradients = ({n: w.grad for n, w in net.named_parameters()} for net in (ours.network, theirs))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("settings", [{"conv_kernel_size": 3}, {"pos_att_type": ["c2p"]}], ids=str)
def test_an_unusual_deberta_takes_its_own_forward_and_the_cache(settings):
    task = variant("deberta-v2", **settings)
    network, text = task.build({"trained_layers": 2}), task.data.dev.text
    found = predict_pairs(network, text)
    assert not isinstance(network.path, Packed)
    assert list(Home.locate().frozen.glob("*/*.f32"))
    expected = alone(network.standalone(), network.encoder.tokenizer, text)
    np.testing.assert_allclose(found, expected.detach(), atol=2e-5)


@pytest.mark.parametrize(("architecture", "top"), [("t5", 4), ("xlm", 1)])
def test_layers_that_cannot_be_skipped_are_frozen_but_not_cached(architecture, top, caplog):
    task = variant(architecture)
    moved = changed(task, POINT | {"trained_layers": top})
    assert moved
    assert all(".2." in name or name.startswith("decoder.block") for name in moved)
    network, text = task.build({"trained_layers": top}), task.data.dev.text
    found = predict_pairs(network, text)
    assert f"frozen layers of this {architecture} are computed at every step" in caplog.text
    expected = alone(network.standalone(), network.encoder.tokenizer, text)
    np.testing.assert_allclose(found, expected.detach(), atol=2e-5)


@pytest.mark.parametrize("architecture", ["deberta-v2", "modernbert", "llama"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_result_is_the_same_from_a_cold_a_warm_and_a_shallower_cache(architecture, precision):
    task, point = variant(architecture).but(precision=precision), {"trained_layers": 1}
    cold, warm = (train(task, point, 1)[0].weights(0) for _ in range(2))
    shutil.rmtree(Home.locate().frozen)
    train(task.but(precision="bfloat16" if precision == "float32" else "float32"), point, 1)
    train(task, {"trained_layers": 2}, 1)
    for other in (warm, train(task, point, 1)[0].weights(0)):
        torch.testing.assert_close(other, cold, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("architecture", "tokenizer", "settings"),
    [
        ("llama", {}, {"pad_token_id": 3}),
        ("llama", {"pad_token": None, "eos_token": "[SEP]"}, {"pad_token_id": None}),
        ("gpt2", {"pad_token": "<pad>", "padding_side": "left"}, {"pad_token_id": None}),
        ("gpt2", {"pad_token": None}, {"pad_token_id": None}),
    ],
    ids=str,
)
def test_a_decoder_answers_the_same_in_any_batch_here_and_in_a_pipeline(
    architecture, tokenizer, settings
):
    task = variant(architecture, **settings)
    file = Path("small/tokenizer_config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | tokenizer))
    load_once.cache_clear()
    network, text = trained(task, POINT), task.data.dev.text.take(ROWS[:6])
    together = np.exp(predict_pairs(network, text))
    apart = np.exp([predict_pairs(network, text.take([row]))[0] for row in ROWS[:6]])
    np.testing.assert_allclose(together, apart, atol=1e-5)
    network.encoder.save(network.standalone(), Path("model"), LABELS, 40)
    classify = transformers.pipeline("text-classification", model="model", top_k=None)
    pairs = [{"text": p, "text_pair": h} for p, h in zip(*text.sides, strict=True)]
    answers = [{x["label"]: x["score"] for x in each} for each in classify(pairs, batch_size=6)]
    np.testing.assert_allclose([[each[x] for x in LABELS] for each in answers], apart, atol=1e-5)


def test_what_cannot_take_effect_is_refused():
    with pytest.raises(NlituneError, match="dropout has no effect"):
        variant("llama").build({"dropout": 0.1, "trained_layers": 0})
    with pytest.raises(NlituneError, match="layers are separate"):
        variant("albert").build({"trained_layers": 1})


@pytest.mark.parametrize(
    ("architecture", "point", "more"),
    [
        ("deberta-v2", {}, "word_embeddings"),
        ("deberta-v2", {"trained_layers": 1}, "rel_embeddings"),
        ("mpnet", {"trained_layers": 1}, "relative_attention_bias"),
    ],
    ids=str,
)
def test_a_checkpoint_with_more_trained_weights_predicts_and_goes_on_with_them(
    architecture, point, more
):
    task, point = variant(architecture), POINT | point
    network, text = task.build(point), task.data.dev.text
    predict_pairs(network, text)  # the cache holds the outputs of the original weights
    weights = {n: w for n, w in network.state_dict().items() if more not in n}
    model = copy.deepcopy(network.standalone())
    ((name, weight),) = [(n, w) for n, w in model.named_parameters() if more in n]
    original, name = weight.detach().clone(), f"network.{name}"
    weights[name] = weight.data.add_(torch.randn_like(weight))
    moments = {n: torch.ones_like(w) for n, w in weights.items()}
    start = TrialStart(task.config(point), State(weights, moments, moments, updates=1))
    engine = ReferenceEngine(task.data, {0: start}, CPU)
    expected = alone(model, network.encoder.tokenizer, text).detach()
    np.testing.assert_allclose(engine.predict(task.data.dev, int)[0], expected, atol=2e-5)
    engine.train(1, int)
    assert engine.weights(0).keys() == weights.keys()
    assert not torch.equal(engine.weights(0)[name], weights[name])
    assert torch.equal(network.encoder.network.get_parameter(name[8:]), original)
