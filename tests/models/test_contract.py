"""What every model in the catalog must do."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

from nlitune.data.encoded import BLANK, TokenIds
from nlitune.models.building import Classifier, word_ids
from nlitune.models.contract import Sentences
from nlitune.training.reference import ReferenceEngine
from tests.models.batches import MODELS, random_sentences, small_model
from tests.tasks import fresh_starts, make_task

CPU = torch.device("cpu")
UNKNOWN = 1
PREMISES = [[2, 3, 4, 5, 6, 7, 8, 9, 2, 3, 4, 5], [5], [6, 2, 9], [3, 3, 7, 4]]
HYPOTHESES = [[4, 2], [7, 8, 9, 2, 3, 6], [8], [9, 5, 5]]

# Every built-in model as it comes, and every parameter that changes the architecture.
VARIANTS = [(name, {}) for name in MODELS] + [
    ("bow", {"classifier_layers": 1}),
    ("ebim", {"lstm_layers": 2, "compose_embeddings": True, "classifier_layers": 3}),
    ("calypso", {"merge": "sum", "separate_encoders": True}),
    ("calypso", {"merge": "difference", "perspectives": 3, "projection_size": 5}),
    ("calypso", {"merge": "product", "classifier_size": 7}),
]


@pytest.fixture(
    params=VARIANTS, ids=lambda found: "-".join([found[0], *map(str, found[1].values())])
)
def variant(request):
    return request.param


def classifier_of(variant):
    vectors = torch.randn(10, 8)
    vectors[[BLANK, UNKNOWN]] = 0
    model = small_model(variant[0], **variant[1])
    return Classifier(model, vectors, train_embeddings=True).eval()


@pytest.fixture
def classifier(variant):
    return classifier_of(variant)


def inputs(*sides, device=CPU):
    return [word_ids(TokenIds.from_lists(side), np.arange(len(side)), device) for side in sides]


def gradients(classifier, *sides):
    """The scores, and every trainable parameter's gradient of a loss on them."""
    scores = classifier(*inputs(*sides, device=classifier.vectors.device))
    trained = {name: p for name, p in classifier.named_parameters() if p.requires_grad}
    found = torch.autograd.grad(scores[:, 0].sum(), list(trained.values()))
    return scores, dict(zip(trained, found, strict=True))


def test_a_pair_scores_the_same_alone_and_in_a_padded_batch(classifier):
    alone = [classifier(*inputs([p], [h])) for p, h in zip(PREMISES, HYPOTHESES, strict=True)]
    together = classifier(*inputs(PREMISES, HYPOTHESES))
    assert together.shape == (4, 3)
    assert_close(together, torch.cat(alone))


def test_empty_one_word_and_unknown_sentences_give_finite_scores_and_gradients(classifier):
    odd = [[], [4], [UNKNOWN] * 3]
    scores, found = gradients(classifier.train(), [p for p in odd for _ in odd], odd * 3)
    assert_close(scores.exp().sum(1), torch.ones(9))
    assert all(gradient.isfinite().all() for gradient in found.values())


def test_either_sentence_changes_the_scores(classifier):
    same, other_premise, other_hypothesis = classifier(
        *inputs([[2, 3], [6, 7], [2, 3]], [[4, 5], [4, 5], [8, 9]])
    )
    assert (same - other_premise).abs().max() > 1e-4
    assert (same - other_hypothesis).abs().max() > 1e-4


def test_gradients_reach_every_trainable_parameter(classifier):
    _, found = gradients(classifier, PREMISES, HYPOTHESES)
    assert [name for name, gradient in found.items() if not gradient.any()] == []
    assert not found["vectors"][BLANK].any()


def test_dropout_acts_only_in_training(classifier):
    batch = inputs(PREMISES, HYPOTHESES)
    assert classifier(*batch).equal(classifier(*batch))
    classifier.train()
    assert not classifier(*batch).equal(classifier(*batch))


def test_it_learns_a_task_that_needs_both_sentences(variant):
    task = make_task(variant[0], batch_size=32)
    point = {"learning_rate": 0.01, "hidden_size": 16, "dropout": 0.0} | variant[1]
    engine = ReferenceEngine(task.data, fresh_starts(task, [point]), CPU)
    for epoch in range(1, 61):
        if engine.train(epoch, lambda: None)[0] < 0.1:
            break
    predicted = engine.predict(task.data.test, lambda: None)[0].argmax(1)
    assert (predicted == task.data.test.labels).mean() >= 0.75  # one sentence allows 0.5


def test_it_saves_and_loads(variant, classifier):
    batch = inputs(PREMISES, HYPOTHESES)
    save_file(classifier.state_dict(), "weights.safetensors")
    other = classifier_of(variant)
    assert not other(*batch).equal(classifier(*batch))
    other.load_state_dict(load_file("weights.safetensors"))
    assert other(*batch).equal(classifier(*batch))


def follows_its_inputs(model):
    """Whether a model on the CPU works while new tensors default to another device."""
    premise, hypothesis = random_sentences([3, 1]), random_sentences([2, 4])
    expected = model.eval()(premise, hypothesis)
    try:
        with torch.device("meta"):
            return model(premise, hypothesis).equal(expected)
    except (RuntimeError, NotImplementedError):
        return False


def test_new_tensors_are_made_on_the_device_of_the_inputs(classifier):
    assert follows_its_inputs(classifier.model)


def test_the_device_check_catches_a_careless_model():
    class Careless(nn.Module):
        def forward(self, premise, hypothesis):
            return premise.vectors.sum((1, 2)) + torch.arange(2)

    assert not follows_its_inputs(Careless())


def test_every_tensor_moves_with_the_model(classifier):
    strays = [
        name
        for module in classifier.to("meta").modules()
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor) and not value.is_meta
    ]
    assert strays == []


@pytest.mark.cuda
def test_a_gpu_gives_the_scores_and_gradients_of_the_cpu(variant):
    on_cpu = classifier_of((variant[0], variant[1] | {"dropout": 0.0})).train()
    on_gpu = copy.deepcopy(on_cpu).cuda()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = gradients(on_gpu, PREMISES, HYPOTHESES)
    expected = gradients(on_cpu, PREMISES, HYPOTHESES)
    assert_close(found, expected, check_device=False, atol=1e-4, rtol=1e-3)


@pytest.mark.cuda
def test_dropout_runs_on_a_gpu(classifier):
    scores, _ = gradients(classifier.cuda().train(), PREMISES, HYPOTHESES)
    assert scores.is_cuda
    assert scores.isfinite().all()


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith(("ebim", "calypso"))])
def test_attention_ignores_padding(name):
    model = small_model(name).eval()
    premise, hypothesis = random_sentences([2, 5]), random_sentences([3, 4])
    alone = model.attention(
        Sentences(premise.vectors[:1, :2], premise.lengths[:1]),
        Sentences(hypothesis.vectors[:1, :3], hypothesis.lengths[:1]),
    )
    together = model.attention(premise, hypothesis)
    assert together.shape == (2, 5, 4)
    assert_close(together[:1, :2, :3], alone)
    assert not together[0, :, 3:].any()
