"""Vectors that gensim learns from sentences, for a language that has none."""

from collections.abc import Sequence

import numpy as np

from nlitune.data.vectors.scan import Vectors
from nlitune.errors import NlituneError
from nlitune.specs.embeddings import Training

_BUCKETS = 200_000  # of subwords; fastText's two million suit corpora a thousand times as large


def train_vectors(
    sentences: Sequence[Sequence[str]], settings: Training, wanted: Sequence[str] = ()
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
