"""`layer_decay` and `lora_rank`, against plain loops on transformers' and PEFT's own classes."""

import re
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers

import nlitune
from nlitune.errors import NlituneError
from nlitune.training.reference import predict_pairs
from tests.encoders import write_project
from tests.models.test_architectures import alone, changed, trained, variant
from tests.models.test_transformer import POINT, train


@pytest.mark.parametrize("architecture", ["bert", "deberta-v2"])
def test_layer_decay_scales_each_layers_first_step(architecture):
    """Adam's first step moves a weight by its learning rate, whatever the gradient."""
    task = variant(architecture).but(schedule="constant", warmup_ratio=0.0, max_grad_norm=None)
    point = POINT | {"layer_decay": 0.5, "batch_size": 40, "weight_decay": 0.0}
    before, after = task.build(point).state_dict(), train(task, point, 1)[0].weights(0)
    matrices = [name for name in before if before[name].ndim > 1 and before[name].numel() > 1]
    assert len(matrices) > 20
    for name in matrices:
        layer = re.search(r"layer\.(\d)", name)
        depth = 3 - int(layer[1]) if layer else 4 if "embeddings" in name else 0
        step = (after[name] - before[name]).abs().max().item()
        assert step == pytest.approx(1e-3 * 0.5**depth, rel=0.02), name


@pytest.mark.parametrize("architecture", ["bert", "deberta-v2", "modernbert", "gpt2"])
def test_lora_trains_as_in_peft_and_merges_into_the_plain_architecture(architecture):
    task = variant(architecture).but(schedule="constant", warmup_ratio=0.0, max_grad_norm=None)
    point = POINT | {"lora_rank": 2, "trained_layers": 2, "learning_rate": 0.01}
    point["weight_decay"] = 0.0
    start, split, text = task.build(point), task.data.train, task.data.dev.text
    tokenizer, plain = start.encoder.tokenizer, task.build(point | {"lora_rank": 0}).standalone()
    names = {name: type(module) for name, module in plain.named_modules()}
    layers = [n for n in names if re.search(r"\.[12]\.", n) and names[n].__name__ == "Conv1D"]
    layers += [n for n in names if re.search(r"\.[12]\.", n) and names[n] is torch.nn.Linear]
    config = peft.LoraConfig(
        r=2, lora_alpha=4, target_modules=layers, fan_in_fan_out=architecture == "gpt2"
    )
    theirs = peft.inject_adapter_in_model(config, plain).eval()
    theirs.load_state_dict(start.network.state_dict())
    weights = [w for n, w in theirs.named_parameters() if f"network.{n}" in start.state_dict()]
    optimizer = torch.optim.Adam([weight.requires_grad_() for weight in weights], 0.01)
    for rows in task.batches(point, 1):
        scores = alone(theirs, tokenizer, split.text.take(rows))
        torch.nn.functional.nll_loss(scores, torch.tensor(split.labels[rows])).backward()
        optimizer.step()
        optimizer.zero_grad()

    ours = trained(task, point)
    with torch.no_grad():
        expected = alone(theirs, tokenizer, text)
        np.testing.assert_allclose(predict_pairs(ours, text), expected, atol=1e-3)
        np.testing.assert_allclose(alone(ours.standalone(), tokenizer, text), expected, atol=1e-3)
    assert {name: type(module) for name, module in ours.network.named_modules()} == names
    moved = {name for name in changed(task, point) if "pooler" not in name}
    assert moved == {f"{name.partition('.')[2]}.weight" for name in layers}


def test_a_protocol_sets_the_keys_and_the_export_is_a_plain_classifier():
    write_project(Path())
    keys = 'lora_rank = 2\nlayer_decay = 0.9\nhead = "new"\nlabel_smoothing = 0.1'
    Path("nlitune.toml").write_text(
        Path("nlitune.toml").read_text() + f"[protocols.finetune]\n{keys}"
    )
    run = nlitune.optimize("signs-transformer-small", space={"learning_rate": 0.02}, max_epochs=1)
    # Six matrices in each of three layers, then the pooler and the output layer.
    assert run.trials["weights"].item() == 3 * 2 * (4 * 32 + 2 * 48) + 17 * 16 + 17 * 3
    answers = nlitune.export(run.study, out="model").predict_file("dev.csv")
    right = [answers[f"p_{label}"][row] for row, label in enumerate(answers["label"])]
    assert -np.log(right).mean() == pytest.approx(run.trials["dev_loss"].item(), rel=1e-4)
    pair = {"text": answers["premise"][0], "text_pair": answers["hypothesis"][0]}
    answer = transformers.pipeline("text-classification", model="model")(pair)
    assert answer["score"] == pytest.approx(answers[f"p_{answer['label']}"][0], abs=1e-5)
    with pytest.raises(NlituneError, match='no effect on "bow"'):
        nlitune.optimize("signs-bow-trained", protocol="finetune")


@pytest.mark.parametrize(
    ("architecture", "point"),
    [
        ("bert", {"layer_decay": 0.9, "trained_layers": 0}),
        ("bert", {"lora_rank": 2, "trained_layers": 0}),
        ("albert", {"layer_decay": 0.9}),
    ],
    ids=str,
)
def test_a_key_with_no_effect_is_refused(architecture, point):
    with pytest.raises(NlituneError, match=f"{min(point)} has no effect"):
        variant(architecture).build(point)
