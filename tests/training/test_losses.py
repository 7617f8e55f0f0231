from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_sample_weight

from nlitune.errors import NlituneError
from nlitune.training.engines import choose_backend
from nlitune.training.reference import ReferenceEngine, predict_pairs
from tests.tasks import fresh_starts, generated_data, make_task

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("smoothing", "weights"), [(0.2, "none"), (0.0, "balanced"), (0.1, "balanced")]
)
def test_smoothing_and_class_weights_give_their_formulas_loss(smoothing, weights):
    data = generated_data()
    data = replace(data, train=data.train.take(np.argsort(data.train.labels)[:-15]))
    task, gold = make_task(data=data), data.train.labels
    point = {"hidden_size": 4, "dropout": 0.0, "learning_rate": 0.0}
    point |= {"label_smoothing": smoothing, "class_weights": weights}
    starts = fresh_starts(task, [point])
    starts[0].state.weights["model.head.linear.bias"].copy_(torch.tensor([2.0, 0.0, -1.0]))
    network = task.build(point)
    network.load_state_dict(starts[0].state.weights)

    targets = (1 - smoothing) * np.eye(3)[gold] + smoothing / 3
    losses = -(targets * predict_pairs(network, data.train.pairs)).sum(1)
    expected = losses * compute_sample_weight(None if weights == "none" else weights, gold)
    found = ReferenceEngine(data, starts, CPU).train(1, lambda: None)[0]
    assert found == pytest.approx(expected.mean(), rel=1e-5)
    assert choose_backend("auto", CPU, task.config(point), data).engine == "reference"


@pytest.mark.parametrize("key", [{"head": "new"}, {"layer_decay": 0.9}, {"lora_rank": 4}], ids=str)
def test_a_transformers_key_is_refused_for_another_model(key):
    with pytest.raises(NlituneError, match=f"{min(key)} is for the built-in transformer"):
        make_task().config(key)
