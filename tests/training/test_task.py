import numpy as np
import pytest
import torch

from nlitune.errors import NlituneError
from nlitune.training.reference import ReferenceEngine
from nlitune.training.task import derive_seed
from tests.tasks import fresh_starts, make_task


@pytest.mark.parametrize("batching", ["shuffled", "buckets"])
def test_an_epoch_holds_each_pair_once_in_an_order_of_its_own(batching):
    def order(epoch, **how):
        return np.concatenate(make_task(batching=batching, **how).batches({}, epoch)).tolist()

    assert sorted(order(1, batch_size=20)) == list(range(96))
    assert order(1) == order(1, model="dual")
    assert order(1) != order(2)
    assert order(1) != order(1, seed=1)


def test_buckets_hold_pairs_of_like_length():
    task = make_task(batching="buckets")
    lengths = task.data.train.premises.lengths
    assert max(np.ptp(lengths[rows]) for rows in task.batches({}, 1)) <= 2 < np.ptp(lengths)


def test_training_leaves_the_global_generator_alone():
    task = make_task()
    before = torch.get_rng_state()
    entrants = fresh_starts(task, [{"hidden_size": 3}])
    ReferenceEngine(task, entrants, torch.device("cpu")).train(1, lambda: None)
    assert torch.equal(before, torch.get_rng_state())


def test_seeds_are_the_same_in_every_release():
    # printf '[0, "sick", 1]' | sha256sum
    assert derive_seed(0, "sick", 1) == 0x475B0FBFAFB7FBF9 >> 1


def test_the_reference_engine_is_a_plain_training_loop():
    task = make_task()
    point = {"hidden_size": 4, "learning_rate": 0.02, "l2": 0.1, "dropout": 0.0}
    engine = ReferenceEngine(task, fresh_starts(task, [point]), torch.device("cpu"))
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


def test_the_names_of_adamw_and_schedules_are_a_models_own_under_plain_adam():
    point = {"weight_decay": 0.5, "warmup_ratio": 7, "train_epochs": "many"}
    task = make_task()
    assert task.protocol.overridden_by(point) == task.protocol
    with pytest.raises(NlituneError, match='optimizer = "adamw"'):
        task.build({"hidden_size": 3, "weight_decay": 0.5})


def test_any_model_trains_by_adamw_on_a_schedule_with_clipping():
    keys = {"optimizer": "adamw", "weight_decay": 0.5, "max_grad_norm": 0.1, "max_epochs": 1}
    task = make_task(schedule="linear", warmup_ratio=0.3, **keys)
    point = {"hidden_size": 3, "dropout": 0.0, "learning_rate": 0.05}
    engine = ReferenceEngine(task, fresh_starts(task, [point]), torch.device("cpu"))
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
