"""Generated training tasks, with no files behind them."""

import numpy as np

from nlitune.data.encoded import EncodedData, EncodedSplit, TokenIds
from nlitune.specs.loading import load_catalog
from nlitune.training.engine import State, TrialStart
from nlitune.training.task import Task


def generated_data(pairs=96, words=24, width=8, longest=7, seed=0):
    """Ragged pairs whose label is the sum of two bits, one from each sentence.

    A sentence's words are all odd or all even, and that is its bit. Either sentence alone
    gives at most 50%.
    """
    generator = np.random.default_rng(seed)

    def split(size):
        bits = generator.integers(0, 2, (2, size))
        sides = [
            TokenIds.from_lists(
                [
                    1 + bit + 2 * generator.integers(0, words // 2 - 1, length)
                    for bit, length in zip(
                        side, generator.integers(1, longest + 1, size), strict=True
                    )
                ]
            )
            for side in bits
        ]
        return EncodedSplit(*sides, bits.sum(0))

    vectors = generator.normal(size=(words, width)).astype(np.float32)
    vectors[1::2, 0] += 2
    vectors[0] = 0
    return EncodedData(
        train=split(pairs),
        dev=split(pairs // 2),
        test=split(pairs // 2),
        label_names=("neither", "one", "both"),
        words=("", *(f"w{index}" for index in range(1, words))),
        vectors=vectors,
        corpus_fingerprint=f"generated{seed}",
        vectors_fingerprint=f"generated{seed}",
        coverage=1.0,
        mean_vector_length=float(np.linalg.norm(vectors[1:], axis=1).mean()),
    )


def make_task(model="concat", data=None, seed=0, **protocol):
    catalog = load_catalog()
    return Task(
        data=data or generated_data(),
        dataset="generated",
        embedding="random",
        model=catalog.models[model],
        protocol=catalog.protocols["thesis"].model_copy(update={"batch_size": 16} | protocol),
        seed=seed,
    )


def fresh_starts(task, points):
    return {
        key: TrialStart(point, State(task.build(point).state_dict()))
        for key, point in enumerate(points)
    }
