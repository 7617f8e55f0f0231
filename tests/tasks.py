"""Generated training tasks, with no files behind them."""

import os
from dataclasses import dataclass, replace

import numpy as np

from nlitune.data.encoded import EncodedData, EncodedSplit, TokenIds
from nlitune.data.loading import load_data
from nlitune.home import Home
from nlitune.specs.loading import load_catalog
from nlitune.specs.study import SEARCHABLE, StudySpec
from nlitune.specs.trial import TrialConfig
from nlitune.training.engine import State, TrialStart
from nlitune.training.networks import build_network
from nlitune.training.progress import TrialProgress
from nlitune.training.randomness import batches

# The built-in tables, whatever the developer has configured.
CATALOG = load_catalog(os.devnull)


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


def base_config(model="concat", protocol="thesis", **fields):
    """A built-in model under a built-in protocol, with any fields of a `TrialConfig` changed."""
    spec = CATALOG.models[model]
    return TrialConfig(
        dataset="generated",
        model=model,
        embedding="random",
        import_path=spec.import_path,
        reads=spec.reads,
        arguments=spec.options,
        **CATALOG.protocols[protocol].training_keys,
    ).but(**fields)


def config_at(base, point):
    """As in a study. Whatever is no training key goes to the model's class."""
    model_axes = tuple(point.keys() - SEARCHABLE.keys())
    return StudySpec.model_construct(base=base, model_axes=model_axes).config(point)


@dataclass(frozen=True)
class Task:
    """Some data, and what the trials on it have in common."""

    data: EncodedData
    base: TrialConfig

    def but(self, **fields):
        return replace(self, base=self.base.but(**fields))

    def config(self, point):
        return config_at(self.base, point)

    def build(self, point, vectors=None):
        return build_network(self.config(point), self.data, vectors)

    def batches(self, point, epoch):
        return batches(self.config(point), self.data.train, epoch)

    def fresh(self, key, point):
        return TrialProgress.fresh(key, self.config(point), self.data)


def make_task(model="concat", data=None, seed=0, **fields):
    base = base_config(model, seed=seed, **{"batch_size": 16} | fields)
    return Task(data or generated_data(), base)


def encoder_task(embedding="small", **fields):
    """The transformer on the project that `tests.encoders.write_project` has written."""
    catalog = load_catalog()
    data = load_data(catalog.datasets["signs"], catalog.embeddings[embedding], Home.locate())
    names = {"dataset": "signs", "embedding": embedding}
    return Task(data, base_config("transformer", "finetune", **names, **fields))


def fresh_starts(task, points):
    return {
        key: TrialStart(task.config(point), State(task.build(point).state_dict()))
        for key, point in enumerate(points)
    }
