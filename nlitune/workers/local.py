"""A study on this machine: its spec, with the files and the data that the spec names by content."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from nlitune.data.encoded import EncodedData
from nlitune.data.loading import load_data
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.embeddings import EmbeddingSpec
from nlitune.specs.study import StudySpec
from nlitune.specs.trial import TrialConfig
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
    loaded: dict[str, EncodedData] = field(default_factory=dict)  # by embedding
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
        return data

    def size(self, config: TrialConfig) -> Size:
        if (shape := shape_of(config)) not in self.sizes:
            self.sizes[shape] = measure(config, self.data(config))
        return self.sizes[shape]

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
