"""Cross-validation as one network."""

import numpy as np
import torch
from torch import nn

from nlitune.data.encoded import Texts
from nlitune.models.contract import Network
from nlitune.training.folds import FoldedNetwork
from nlitune.training.reference import predict_pairs

POOL = Texts(["a"] * 6, ["b"] * 6)
FOLDS = np.array([0, 1, 2, 0, 1, 2])


class Memoriser(Network):
    """It has weights of its own for each row, so it knows of a pair only if it trained on it."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(6, 2))

    def lengths(self, pairs):
        return np.ones(len(pairs), np.int64)

    def prepare(self, pairs, poll):
        self.prepared = pairs

    def score(self, pairs, rows):
        assert self.training or self.prepared is pairs  # or its frozen layers would not be cached
        return self.table[rows].log_softmax(-1)


def memorised():
    network = FoldedNetwork(Memoriser, POOL, FOLDS).train()
    (-network.score(POOL, np.arange(6))[:, 1].sum()).backward()
    torch.optim.SGD(network.parameters(), lr=6).step()
    return network


def test_a_pair_trains_every_network_but_the_one_that_scores_it():
    network = memorised()
    for fold in range(3):
        has_learnt = network.state_dict()[f"{fold}.table"][:, 1] > 0
        assert has_learnt.tolist() == list(fold != FOLDS)
    assert np.allclose(np.exp(predict_pairs(network, POOL)), 0.5)


def test_other_pairs_go_to_the_mean_of_the_weights_also_after_loading():
    network = FoldedNetwork(Memoriser, POOL, FOLDS)
    others = POOL.take(np.arange(6))
    assert np.allclose(np.exp(predict_pairs(network, others)), 0.5)
    network.load_state_dict(memorised().state_dict())
    assert np.allclose(predict_pairs(network, others), torch.tensor([-1.0, 1.0]).log_softmax(0))
