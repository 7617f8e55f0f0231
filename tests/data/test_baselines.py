from dataclasses import replace

import numpy as np

from nlitune.data.baselines import hypothesis_only, majority
from nlitune.data.encoded import EncodedSplit, TokenIds
from tests.tasks import generated_data


def split(hypotheses, labels):
    sentences = TokenIds.from_lists(hypotheses)
    return EncodedSplit(TokenIds.from_lists([[9]] * len(labels)), sentences, np.array(labels))


def test_the_baselines_learn_from_training_hypotheses_alone():
    # Word 1 gives class 0 away and word 2 class 2. Word 7 is unseen, which leaves the prior.
    train = split([[1, 3], [1, 1], [3], [3, 3], [3], [2, 2, 3]], [0, 0, 1, 1, 1, 2])
    test = split([[1, 1], [2, 2], [7] * 20], [2, 2, 2])
    data = replace(generated_data(), train=train, dev=test, test=test)
    assert list(majority(data).test) == [1, 1, 1]
    assert list(hypothesis_only(data).test) == [0, 2, 1]
