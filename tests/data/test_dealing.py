import itertools
import random
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlitune.data.cache import digest
from nlitune.data.corpora.pairs import Pair
from nlitune.data.dealing import deal_folds, deal_splits
from nlitune.errors import NlituneError

SHARES = {"train": 0.8, "dev": 0.1, "test": 0.1}


def pairs_of(sizes, rare=0.15, seed=0):
    """So many pairs for each premise."""
    premises = [f"premise {at}" for at, size in enumerate(sizes) for _ in range(size)]
    draw = random.Random(seed).random
    return [
        Pair(premise, f"hypothesis {at}", "rare" if draw() < rare else "usual", at)
        for at, premise in enumerate(premises)
    ]


def rare_share(pairs):
    return sum(pair.label == "rare" for pair in pairs) / len(pairs)


def are_apart(parts, key=lambda pair: pair.premise):
    return not any({*map(key, one)} & {*map(key, other)} for one, other in combinations(parts, 2))


def sizes(deal):
    return [len(part) for part in deal.parts.values()]


@pytest.mark.parametrize("seed", range(4))
def test_each_class_keeps_its_share(seed):
    pairs = pairs_of([1] * 400, seed=seed)
    deal = deal_splits(pairs, SHARES, seed)
    assert sizes(deal) == pytest.approx([320, 40, 40], abs=1)
    for part in deal.parts.values():
        assert rare_share(part) == pytest.approx(rare_share(pairs), abs=0.025)  # one pair of 40


def test_sentences_that_differ_in_case_spacing_punctuation_or_order_stay_together():
    pairs = [
        Pair(premise, hypothesis, label, at)
        for at in range(30)
        for premise, hypothesis, label in [
            (f"A T-shirt, no. {at}.", f"It is red {at}", "a"),
            (f"a tshirt no {at}", f"Quite another {at}", "b"),
            (f"IT IS  RED {at}!", f"A “T shirt” no {at}", "b"),
        ]
    ]
    deal = deal_splits(pairs, SHARES)
    assert are_apart(deal.parts.values(), key=lambda pair: pair.place)
    assert (sizes(deal), deal.note) == ([72, 9, 9], "")


def test_the_splits_are_the_same_in_any_order_and_in_every_release():
    """Stored studies rest on this. Should scikit-learn change it, bound its version."""
    pairs = pairs_of([1 + at % 4 for at in range(300)])
    for order in (pairs, pairs[::-1]):
        parts = deal_splits(order, SHARES).parts.values()
        assert digest([sorted(pair.place for pair in part) for part in parts]) == "23abddb02c2ef6f3"


@pytest.mark.parametrize("shares", [(0.7, 0.15, 0.15), (0.98, 0.01, 0.01), (0.1, 0.2, 0.7)])
def test_any_shares(shares):
    deal = deal_splits(pairs_of([2] * 300), dict(zip(SHARES, shares, strict=True)))
    assert sizes(deal) == pytest.approx([600 * share for share in shares], rel=0.05)


@pytest.mark.parametrize(
    ("groups", "expected", "is_apart", "note"),
    [
        ([100] + [2] * 50, [160, 20, 20], True, "100 of the 200 pairs are one group, that of the "
         'premise "premise 0". It went whole to train'),
        ([40] * 5, [120, 40, 40], True, "120 for train, 40 for dev, 40 for test"),
        ([100, 100], [160, 20, 20], False, "only equal pairs were kept together"),
        ([196, 2, 2], [160, 20, 20], False, "The splits share premises"),
    ],
)  # fmt: skip
def test_what_is_done_with_large_groups_is_said(groups, expected, is_apart, note):
    deal = deal_splits(pairs_of(groups), SHARES)
    assert sizes(deal) == pytest.approx(expected, abs=2)
    assert are_apart(deal.parts.values()) == is_apart
    assert note in deal.note


def test_annotators_stay_apart_though_they_share_every_premise():
    pairs = [pair._replace(group=f"person {pair.place % 10}") for pair in pairs_of([10] * 20)]
    deal = deal_splits(pairs, SHARES)
    assert are_apart(deal.parts.values(), key=lambda pair: pair.group)
    assert sizes(deal) == [160, 20, 20]
    assert "only those of one group_column value" in deal.note


@settings(max_examples=60)
@given(st.lists(st.sampled_from([1, 1, 2, 3, 12]), min_size=3, max_size=12), st.floats(0, 1))
def test_a_small_file_fills_every_split_and_loses_no_pair(groups, rare):
    pairs = pairs_of(groups, rare)
    deal = deal_splits(pairs, SHARES)
    assert min(sizes(deal)) > 0
    assert sorted(pair for part in deal.parts.values() for pair in part) == sorted(pairs)
    assert are_apart(deal.parts.values()) or "share premises" in deal.note


def test_folds(caplog):
    def dealt(pairs, count, seed=0):
        folds = deal_folds(pairs, count, seed)
        return [list(itertools.compress(pairs, folds == fold)) for fold in range(count)]

    pairs = pairs_of([3] * 100)
    folds = dealt(pairs, 5)
    assert are_apart(folds)
    assert sorted(pair for fold in folds for pair in fold) == sorted(pairs)
    assert list(map(len, folds)) == pytest.approx([60] * 5, abs=3)
    assert list(map(rare_share, folds)) == pytest.approx([rare_share(pairs)] * 5, abs=0.02)
    assert dealt(pairs, 5, seed=1) != folds

    assert list(map(len, dealt(pairs_of([15, 15], rare=0), 3))) == [10] * 3
    assert "too large to split by premise" in caplog.text
    with pytest.raises(NlituneError, match="too few groups for 5 folds"):
        deal_folds(pairs[:4], 5)
