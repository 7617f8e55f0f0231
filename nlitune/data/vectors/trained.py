"""Vectors that gensim learns from sentences, for a language that has none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nlitune.data.encoded import BLANK, EncodedSplit
from nlitune.data.vectors.scan import Vectors
from nlitune.errors import NlituneError
from nlitune.specs.embeddings import Training

_BUCKETS = 200_000  # of subwords; fastText's two million suit corpora a thousand times as large


@dataclass(frozen=True)
class Sentences:
    """A split's sentences as lists of words, made afresh for each of gensim's passes."""

    split: EncodedSplit
    words: Sequence[str]

    def __iter__(self) -> Iterator[list[str]]:
        for side in (self.split.premises, self.split.hypotheses):
            for start, end in pairwise(side.offsets.tolist()):
                yield [self.words[id] for id in side.ids[start:end].tolist() if id != BLANK]


def train_vectors(
    sentences: Sentences | Sequence[Sequence[str]], settings: Training, wanted: Sequence[str] = ()
) -> Vectors:
    """Skip-gram vectors. fastText also spells the `wanted` words that it never saw."""
    from gensim.models import FastText, Word2Vec

    options = {
        "vector_size": settings.dimension,
        "window": settings.window,
        "min_count": settings.min_count,
        "epochs": settings.epochs,
        "seed": settings.seed,
        "sg": 1,
        "workers": 1,  # more would make the result depend on timing
    }
    has_subwords = settings.algorithm == "fasttext"
    model = FastText(bucket=_BUCKETS, **options) if has_subwords else Word2Vec(**options)
    model.build_vocab(sentences)
    if not len(model.wv):
        raise NlituneError(f"No training word occurs min_count = {settings.min_count} times.")
    model.train(sentences, total_examples=model.corpus_count, epochs=model.epochs)
    words = list(model.wv.index_to_key)
    composed = (
        [word for word in wanted if word not in model.wv.key_to_index] if has_subwords else []
    )
    matrix = np.array([model.wv[word] for word in words + composed], np.float32)
    return Vectors(words, matrix, f"trained {settings.algorithm}", len(words), composed=composed)
