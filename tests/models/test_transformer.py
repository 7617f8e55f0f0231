"""The transformer and its training, against plain loops on transformers' own classes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from nlitune.data.loading import load_data
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.models import packed, packing, transformer
from nlitune.models.dropout import drop
from nlitune.models.layouts import LAYOUTS
from nlitune.specs.loading import load_catalog
from nlitune.training.checkpoints import load_checkpoint, save_checkpoint
from nlitune.training.cohort import Cohort
from nlitune.training.engines import Backend
from nlitune.training.networks import cautions
from nlitune.training.reference import ReferenceEngine
from tests.encoders import write_encoder, write_project
from tests.tasks import Task, base_config, fresh_starts

CPU = torch.device("cpu")
POINT = {"learning_rate": 1e-3, "dropout": 0.0, "weight_decay": 0.5, "batch_size": 20}


def make_task(architecture="bert", embedding="small", pairs=96, encoder=None, **fields):
    write_project(Path(), architecture, pairs, **encoder or {})
    catalog = load_catalog()
    data = load_data(catalog.datasets["signs"], catalog.embeddings[embedding], Home.locate())
    names = {"dataset": "signs", "embedding": embedding}
    return Task(data, base_config("transformer", "finetune", **names, max_epochs=2).but(**fields))


def cautions_at(task, points):
    return cautions(map(task.config, points), task.data)


def train(task, point, evaluations, device=CPU):
    """The engine after so many evaluations, and the training loss before each."""
    engine = ReferenceEngine(task.data, fresh_starts(task, [point]), device)
    return engine, [engine.train(n + 1, lambda: None)[0] for n in range(evaluations)]


def plain_loop(task, point):
    """Train as transformers' examples do. Returns the model, each epoch's loss and dev scores."""
    folder, config = task.data.encoder.folder, task.config(point)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3)
    ours = task.build(point)
    for name, head in model.named_children():
        if head is not model.base_model:
            head.load_state_dict(ours.network.get_submodule(name).state_dict())
    if "trained_layers" in point:
        lower = [f".{n}." for n in range(3 - point["trained_layers"])]
        lower += ["encoder.LayerNorm", "final_norm"]
        for name, weight in model.named_parameters():
            weight.requires_grad = not any(part in name for part in ("embeddings", *lower))
    model.get_input_embeddings().weight.requires_grad &= config.train_embeddings
    plain = [w for n, w in model.named_parameters() if "bias" in n or "norm" in n.lower()]
    decayed = list(set(model.parameters()) - set(plain))
    optimizer = torch.optim.AdamW(
        [{"params": decayed}, {"params": plain, "weight_decay": 0}],
        lr=point["learning_rate"],
        weight_decay=config.weight_decay,
    )
    epochs = [task.batches(point, n + 1) for n in range(config.max_epochs)]
    steps = sum(map(len, epochs))
    warmup = int(np.ceil(config.warmup_ratio * steps))
    schedule = transformers.get_scheduler(config.schedule, optimizer, warmup, steps)

    def inputs(text):
        cut = {"truncation": True, "max_length": point.get("max_length", 128)}
        return tokenizer(text.premises, text.hypotheses, padding=True, return_tensors="pt", **cut)

    model.eval()  # no dropout
    split, losses = task.data.train, [0.0] * len(epochs)
    for number, batches in enumerate(epochs):
        for rows in batches:
            loss = model(**inputs(split.text.take(rows)), labels=torch.tensor(split.labels[rows]))[
                0
            ]
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), config.max_grad_norm)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            losses[number] += loss.item() * len(rows) / len(split)
    return model, losses, model(**inputs(task.data.dev.text)).logits.log_softmax(1).detach()


def assert_trains_as_a_plain_loop(task, point, device=CPU, weights_within=2e-5):
    engine, losses = train(task, point, task.config(point).max_epochs, device)
    model, expected_losses, expected_scores = plain_loop(task, point)
    assert losses == pytest.approx(expected_losses, rel=1e-4)
    np.testing.assert_allclose(engine.predict(task.data.dev, int)[0], expected_scores, atol=1e-3)
    ours = task.build(point)
    ours.load_state_dict(engine.weights(0))
    found = ours.standalone().state_dict()
    for name, weight in model.state_dict().items():
        # A key's bias has no true gradient, and Adam magnifies the rounding in its place.
        if not name.endswith(("key.bias", "k_lin.bias", "key_proj.bias")):
            torch.testing.assert_close(found[name], weight, rtol=0, atol=weights_within)


@pytest.mark.parametrize("architecture", [*LAYOUTS, "electra"])
@pytest.mark.parametrize("more", [{}, {"trained_layers": 2}])
def test_training_matches_a_plain_loop_in_loss_and_weights(architecture, more, monkeypatch):
    monkeypatch.setattr(packing, "GROUP_COST", 200)
    task = make_task(architecture, evaluations=1)
    assert isinstance(task.build(POINT).path, packed.Packed) == (architecture != "electra")
    assert_trains_as_a_plain_loop(task, POINT | more)


@pytest.mark.parametrize(
    "more",
    [
        {"packed": False},
        {"trained_layers": 0},
        {"trained_layers": 3},
        {"train_embeddings": False, "max_length": 12},
        {"warmup_ratio": 0.5, "train_epochs": 3},
    ],
    ids=str,
)
def test_each_parameter_acts_as_in_a_plain_loop(more):
    assert_trains_as_a_plain_loop(make_task(evaluations=1, schedule="cosine"), POINT | more)


@pytest.mark.cuda
@pytest.mark.parametrize("more", [{}, {"trained_layers": 1}])
def test_a_gpu_trains_as_a_plain_loop(more):
    assert_trains_as_a_plain_loop(make_task(evaluations=1), POINT | more, torch.device("cuda:0"))


def test_the_real_minilm_trains_as_a_plain_loop():
    try:
        task = make_task(embedding="minilm", pairs=9, evaluations=1, max_epochs=1)
    except NlituneError as error:
        pytest.skip(f"the hub does not answer: {error}")
    assert "already trained on NLI" in cautions_at(task, [{}])[0]
    assert_trains_as_a_plain_loop(task, POINT | {"learning_rate": 1e-4, "batch_size": 3})


def test_evaluating_more_often_changes_no_step():
    once, (loss,) = train(make_task(evaluations=1), POINT | {"batch_size": 16}, 1)
    thrice, losses = train(make_task(evaluations=3), POINT | {"batch_size": 16}, 3)
    torch.testing.assert_close(thrice.weights(0), once.weights(0), rtol=0, atol=0)
    assert np.mean(losses) == pytest.approx(loss)


def test_an_epoch_of_one_step_can_be_evaluated_three_times():
    engine, losses = train(make_task(), POINT | {"batch_size": 500}, 6)
    assert engine.state(0).updates == 2
    assert np.isfinite(losses).all()


def test_frozen_layers_run_once_for_all_trials_and_without_dropout(monkeypatch):
    task, point = make_task(), {"trained_layers": 1, "dropout": 0.3}
    first = train(task, point, 3)[1]
    with monkeypatch.context() as patch:
        patch.setattr(packed, "run_layer", None)
        assert train(task, point, 3)[1] == first
        assert train(task, point | {"learning_rate": 0.01}, 3)[1] != first
    shutil.rmtree(Home.locate().frozen)
    monkeypatch.setenv("NLITUNE_CACHE_GB", "0")
    assert train(task, point, 3)[1] == pytest.approx(first, rel=1e-5)


def test_training_can_be_interrupted_while_the_frozen_layers_run():
    engine = train(make_task(), {"trained_layers": 1}, 0)[0]

    def poll():
        if list(Home.locate().frozen.glob("*/*.f32")):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.train(1, poll)
    assert len(list(Home.locate().frozen.glob("*/*.f32"))) == 1


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = drop(torch.ones(1001, 999), 0.1)
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    assert dropped.mean() == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_dropout_spreads_the_scores_as_the_encoders_own_forward_does(architecture):
    task, rows = make_task(architecture), np.zeros(1500, np.int64)
    network = task.build({"dropout": 0.2}).train()
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        ours = network.score(task.data.train.text, rows)
        network.path = task.build({"packed": False}).path
        theirs = network.score(task.data.train.text, rows)
    torch.testing.assert_close(ours.std(0), theirs.std(0), rtol=0.1, atol=0)
    torch.testing.assert_close(ours.mean(0), theirs.mean(0), rtol=0, atol=0.06)


@pytest.mark.parametrize("point", [{}, {"trained_layers": 1}], ids=str)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_checkpoint_within_an_epoch_continues_to_the_same_result(precision, point):
    task = make_task(precision=precision)

    def advance(trial, evaluations):
        cohort = Cohort(task.data, Backend("reference", CPU), [trial])
        for _ in range(evaluations):
            cohort.advance(lambda: None)
        return trial

    save_checkpoint(Path("saved"), advance(task.fresh(0, point), 2))
    resumed = advance(load_checkpoint(Path("saved"), 0, task.config(point)), 4)
    whole = advance(task.fresh(0, point), 6)
    assert resumed.curve == whole.curve
    torch.testing.assert_close(resumed.state.weights, whole.state.weights, rtol=0, atol=0)


def test_bfloat16_is_near_float32_and_not_the_same():
    task = make_task()
    exact, rough = (train(task.but(precision=p), POINT, 3)[1] for p in ("float32", "bfloat16"))
    assert rough != exact
    assert rough == pytest.approx(exact, rel=0.03)


def test_short_memory_divides_a_batch_and_keeps_its_gradient(monkeypatch):
    task, forward = make_task(), transformer.Transformer.forward
    whole, losses = train(task, POINT, 3)
    scores = whole.predict(task.data.dev, int)[0]

    def cramped(self, tokens, rows):
        if len(rows) > 6:
            raise torch.OutOfMemoryError
        return forward(self, tokens, rows)

    monkeypatch.setattr(transformer.Transformer, "forward", cramped)
    divided, found = train(task, POINT, 3)
    assert (found, divided.state(0).updates) == (pytest.approx(losses, rel=1e-5), 5)
    np.testing.assert_allclose(divided.predict(task.data.dev, int)[0], scores, atol=1e-4)


def test_a_checkpoint_holds_only_what_trains_and_the_encoder_stays_as_loaded():
    task = make_task()
    top = task.build({"trained_layers": 1})
    before = {name: weight.clone() for name, weight in top.encoder.network.state_dict().items()}
    assert not [name for name in top.state_dict() if "embeddings" in name or "layer.1" in name]
    rows = train(task, {}, 3)[0].weights(0)["network.bert.embeddings.word_embeddings.rows"]
    assert len(rows) == 8 + 3 + 2  # the words, the signs, [CLS] and [SEP]
    train(task, {"l2": 0.1}, 3)
    torch.testing.assert_close(top.encoder.network.state_dict(), before, rtol=0, atol=0)


def test_truncated_pairs_are_counted():
    task = make_task()
    text = task.data.train.text
    words = [len(f"{p} {h}".split()) for p, h in zip(text.premises, text.hypotheses, strict=True)]
    assert cautions_at(task, [{}]) == []
    (caution,) = cautions_at(task, [{"max_length": 15}, {"max_length": 40}])
    assert f"{sum(count + 3 > 15 for count in words)} of 96 in train" in caution


def test_an_encoder_with_nli_labels_gets_a_caution():
    task = make_task()
    write_encoder(Path("small"), id2label={0: "ENTAILMENT", 1: "OTHER"})
    assert "already trained on NLI" in cautions_at(task, [{}])[0]


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"trained_layers": 4}, "from 0 to 3"),
        ({"trained_layers": 0.5}, "whole number"),
        ({"max_length": 41}, "from 8 to 40"),
        ({"dropout": 1.0}, "below 1"),
        ({"hidden_size": 10}, 'no parameter "hidden_size"'),
    ],
)
def test_a_bad_parameter_is_named(point, message):
    with pytest.raises(NlituneError, match=message):
        make_task().build(point)
