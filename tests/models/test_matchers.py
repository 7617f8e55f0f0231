"""Each matcher against a loop over words that follows the paper's formula."""

import pytest
import torch
from torch.testing import assert_close

from nlitune.models.matchers import (
    FullMatching,
    HardAttention,
    L2Attention,
    MaxPoolMatching,
    Merge,
    Scores,
    SoftAttention,
)
from tests.models import formulas
from tests.models.batches import each, random_sentences


@pytest.fixture
def own():
    return random_sentences([4, 1, 3], padding=50.0)


@pytest.fixture
def other():
    # Padding this large would win any maximum that it was let into.
    return random_sentences([2, 5, 1], padding=50.0)


def assert_matches(found, expected):
    for padded, rows in zip(found, expected, strict=True):
        assert_close(padded[: len(rows)], rows, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("matcher", "context"),
    [(SoftAttention, formulas.soft), (L2Attention, formulas.l2), (HardAttention, formulas.hard)],
)
def test_attention(own, other, matcher, context, weighted):
    scores = Scores(8, weighted=weighted)
    weight = torch.nn.init.normal_(scores.weight) if weighted else torch.eye(8)
    assert_matches(
        matcher()(own, other, scores(own.vectors, other.vectors)),
        [
            formulas.attend(context, p, h, weight)
            for p, h in zip(each(own), each(other), strict=True)
        ],
    )


@pytest.mark.parametrize(
    ("matcher", "formula"), [(FullMatching, formulas.full), (MaxPoolMatching, formulas.maxpool)]
)
def test_multi_perspective_matching(own, other, matcher, formula):
    module = matcher(8, 6)
    found = module(own, other)
    expected = [formula(p, h, module.weight) for p, h in zip(each(own), each(other), strict=True)]
    assert_matches(found, expected)
    assert_close(
        torch.autograd.grad(found[own.mask].sum(), module.weight),
        torch.autograd.grad(torch.cat(expected).sum(), module.weight),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("matcher", [FullMatching, MaxPoolMatching])
def test_a_zero_vector_has_a_cosine_of_zero(own, other, matcher):
    own.vectors.zero_().requires_grad_()
    found = matcher(8, 6)(own, other)
    found.sum().backward()
    assert not found.any()
    assert own.vectors.grad.isfinite().all()


@pytest.mark.parametrize(
    ("how", "expected"),
    [("concat", [2.0, 3.0, 5.0]), ("sum", [13.0]), ("difference", [-7.0]), ("product", [72.0])],
)
def test_merging(how, expected):
    merge = Merge(how, [1, 1, 1], 1)
    for weight in merge.parameters():
        torch.nn.init.ones_(weight)  # each projection is x + 1, so they give 3, 4 and 6
    merged = merge([torch.full((1, 1, 1), value) for value in (2.0, 3.0, 5.0)])
    assert merged.flatten().tolist() == expected
    assert merge.width == len(expected)
