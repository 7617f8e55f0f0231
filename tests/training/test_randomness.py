import numpy as np
import pytest
import torch

from nlitune.training.randomness import derive_seed
from nlitune.training.reference import ReferenceEngine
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
    starts = fresh_starts(task, [{"hidden_size": 3}])
    ReferenceEngine(task.data, starts, torch.device("cpu")).train(1, lambda: None)
    assert torch.equal(before, torch.get_rng_state())


def test_seeds_are_the_same_in_every_release():
    # printf '[0, "sick", 1]' | sha256sum
    assert derive_seed(0, "sick", 1) == 0x475B0FBFAFB7FBF9 >> 1
