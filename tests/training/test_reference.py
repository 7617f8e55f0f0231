import numpy as np
import pytest
import torch

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.models.lstm import SimpleLSTM
from nlitune.specs.drafting import draft
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import Choices
from nlitune.specs.spaces import Space
from nlitune.training.reference import ReferenceEngine
from nlitune.workers.resolving import resolve
from tests.tasks import fresh_starts, make_task
from tests.toy import write_project


def test_the_reference_engine_is_a_plain_training_loop():
    task = make_task()
    point = {"hidden_size": 4, "learning_rate": 0.02, "l2": 0.1, "dropout": 0.0}
    engine = ReferenceEngine(task.data, fresh_starts(task, [point]), torch.device("cpu"))
    engine.train(1, lambda: None)

    split, classifier = task.data.train, task.build(point)
    adam = torch.optim.Adam(classifier.parameters(), lr=0.02, weight_decay=0.1)
    for rows in task.batches(point, 1):
        adam.zero_grad()
        for row in rows:  # one pair at a time, so that there is no padding
            sides = [side.padded(np.array([row])) for side in (split.premises, split.hypotheses)]
            scores = classifier(*(tuple(map(torch.from_numpy, side)) for side in sides))
            (-scores[0, split.labels[row]] / len(rows)).backward()
        adam.step()
    torch.testing.assert_close(engine.state(0).weights, dict(classifier.state_dict()))


@pytest.mark.parametrize("model", ["concat", "bow", "calypso"])
@pytest.mark.parametrize("hidden_size", [10**6, 10**30])
def test_a_huge_model_is_refused_in_one_line(model, hidden_size):
    with pytest.raises(NlituneError, match=r"\A.*cannot be built.*(limit of|fit in memory).*\Z"):
        make_task(model).build({"hidden_size": hidden_size})


class Decaying(SimpleLSTM):
    def __init__(self, *, weight_decay, warmup_ratio, train_epochs, **usual):
        super().__init__(**usual)


def test_the_names_of_adamw_and_schedules_are_a_models_own_under_plain_adam(tmp_path):
    def config_of(model, point):
        choices = Choices(space=Space.from_python(point))
        study = resolve(draft(catalog, f"tiny-{model}-mini", choices), catalog, Home.locate())
        return study.spec.config(point)

    catalog = load_catalog(write_project(tmp_path, f'[models.own]\nclass = "{__name__}:Decaying"'))
    point = {"weight_decay": 0.5, "warmup_ratio": 7, "train_epochs": "many"}
    config = config_of("own", point)
    assert config.arguments == point
    assert config.training_keys == catalog.protocols["thesis"].training_keys
    with pytest.raises(NlituneError, match='optimizer = "adamw"'):
        config_of("concat", {"hidden_size": 3, "weight_decay": 0.5})


def test_any_model_trains_by_adamw_on_a_schedule_with_clipping():
    keys = {"optimizer": "adamw", "weight_decay": 0.5, "max_grad_norm": 0.1, "max_epochs": 1}
    task = make_task(schedule="linear", warmup_ratio=0.3, **keys)
    point = {"hidden_size": 3, "dropout": 0.0, "learning_rate": 0.05}
    engine = ReferenceEngine(task.data, fresh_starts(task, [point]), torch.device("cpu"))
    engine.train(1, lambda: None)

    split, network = task.data.train, task.build(point)
    groups = [
        {"params": [w for name, w in network.named_parameters() if ("bias" in name) == is_bias]}
        for is_bias in (False, True)
    ]
    optimizer = torch.optim.AdamW([groups[0], groups[1] | {"weight_decay": 0}], weight_decay=0.5)
    for rows, factor in zip(task.batches(point, 1), [0, 0.5, 1, 0.75, 0.5, 0.25], strict=True):
        for group in optimizer.param_groups:
            group["lr"] = 0.05 * factor
        optimizer.zero_grad()
        scores = network.score(split.pairs, rows)
        torch.nn.functional.nll_loss(scores, torch.from_numpy(split.labels[rows])).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.1)
        optimizer.step()
    torch.testing.assert_close(engine.weights(0), dict(network.state_dict()))
