"""A study on this machine: its spec, with the files and the data that the spec names by content."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nlitune.data.dealing import deal_folds
from nlitune.data.encoded import EncodedData
from nlitune.data.loading import load_data
from nlitune.data.splits import read_splits
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.embeddings import EmbeddingSpec
from nlitune.specs.study import StudySpec
from nlitune.specs.trial import TrialConfig
from nlitune.training.randomness import derive_seed
from nlitune.training.sizing import Size, measure, shape_of


class ChangedError(NlituneError):
    """What is here is not what a study began with. The message says only what differs."""


@dataclass(eq=False)
class LocalStudy:
    """It can be sent to another process, which loads the data again."""

    spec: StudySpec
    dataset: DatasetSpec
    embeddings: dict[str, EmbeddingSpec]
    home: Home
    loaded: dict[str, EncodedData] = field(default_factory=dict)  # by embedding, or by part of it
    sizes: dict[str, Size] = field(default_factory=dict)  # by shape

    def load(self, embedding: str, later: Iterable[DatasetSpec] = ()) -> EncodedData:
        """A vector file that has to be read is read for the `later` datasets in the same pass."""
        if embedding not in self.loaded:
            found = load_data(self.dataset, self.embeddings[embedding], self.home, others=later)
            self.loaded[embedding] = found
        return self.loaded[embedding]

    def data(self, config: TrialConfig) -> EncodedData:
        """The data that a trial names, and no other."""
        data = self.load(config.embedding)
        encoder = data.encoder.label if data.encoder else ""
        if change := data_change(
            config, data.corpus_fingerprint, data.vectors_fingerprint, encoder
        ):
            raise ChangedError(change)
        if config.folds == config.train_share == 1:
            return data
        if (part := f"{config.embedding} {config.folds} {config.train_share}") not in self.loaded:
            self.loaded[part] = self._part(config, data)
        return self.loaded[part]

    def size(self, config: TrialConfig) -> Size:
        if (shape := shape_of(config)) not in self.sizes:
            self.sizes[shape] = measure(config, self.data(config))
        return self.sizes[shape]

    def _part(self, config: TrialConfig, data: EncodedData) -> EncodedData:
        """A share of the training pairs. Or, to cross-validate, train and dev together as both."""
        if config.folds == 1:
            rows = np.random.default_rng(derive_seed(config.dataset)).permutation(len(data.train))
            kept = rows[: max(1, round(config.train_share * len(rows)))]
            return replace(data, train=data.train.take(np.sort(kept)))
        parts = read_splits(self.dataset.under({"premises": True}), self.home).parts
        pool = data.train.joined(data.dev)
        folds = deal_folds([*parts["train"].pairs, *parts["dev"].pairs], config.folds)
        return replace(data, train=pool, dev=pool, folds=folds)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loaded": {}}


def data_change(config: TrialConfig, corpus: str, vectors: str, encoder: str) -> str | None:
    """How some data differs from a trial's, in words."""
    dataset, embedding = f'dataset "{config.dataset}"', f'embedding "{config.embedding}"'
    if corpus != config.corpus:
        return f"the pairs of {dataset}, or their tokens, differ"
    if vectors == config.vectors:
        return None
    if encoder != config.encoder:
        return f'the encoder of {embedding} was "{config.encoder}", not "{encoder}"'
    if config.reads == "vectors":
        return f"the vectors of {embedding}, or the substitutions, differ"
    return f"the sentences of {dataset} are written differently"
