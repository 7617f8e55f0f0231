"""One dataset under one embedding, ready for training."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from nlitune.catalog.inputs import DatasetSpec, EmbeddingSpec
from nlitune.data.cache import digest
from nlitune.data.corpus import Corpus, load_corpus
from nlitune.data.embedding import pretrained_rows, trained_rows
from nlitune.data.encoded import EncodedData
from nlitune.data.lookup import Lookup
from nlitune.data.sources import dataset_availability, embedding_availability, vector_input
from nlitune.data.vectors.scan import Vectors
from nlitune.errors import NlituneError
from nlitune.home import Home

__all__ = ["dataset_availability", "embedding_availability", "load_data"]

LOW_COVERAGE = 0.9


def load_data(
    dataset: DatasetSpec,
    embedding: EmbeddingSpec,
    home: Home,
    *,
    others: Iterable[DatasetSpec] = (),
) -> EncodedData:
    """Read, download and encode whatever the cache lacks.

    `others` are datasets that will be loaded under this embedding later. If the vector file has
    to be read, the same pass takes their words, so that it need not be read again.
    """
    if embedding.train and not embedding.source(dataset.language):
        corpus = load_corpus(dataset, home)
        rows = trained_rows(corpus, embedding.train, home)
    else:
        given = vector_input(embedding, dataset.language)
        given.state()  # a missing file is reported before a corpus is downloaded for it
        corpus = load_corpus(dataset, home)
        sharing = [other for other in others if embedding.source(other.language) == given.source]
        wanted = wanted_words(corpus, dataset)
        rows = pretrained_rows(given, wanted, home, lambda: _words_of(sharing, home))
    vectors, found = select_vectors(
        corpus, rows.normalized() if embedding.normalize else rows, dataset
    )
    counts = corpus.word_counts()
    coverage = float(counts[found].sum() / counts.sum())
    if not found.any():
        raise NlituneError(
            f'The embedding "{embedding.name}" has none of the words of {dataset.name}, such as '
            f'"{corpus.words[counts.argmax()]}". Check the language and the text rule.'
        )
    warnings = [*corpus.warnings, *rows.warnings]
    if coverage < LOW_COVERAGE:
        missing = np.argsort(-np.where(found, 0, counts), kind="stable")[
            : min(5, (~found).sum() - 1)
        ]
        warnings.append(
            f"Low coverage: {embedding.name} has vectors for {coverage:.1%} of the words in the "
            f"text of {dataset.name}. It lacks {', '.join(corpus.words[id] for id in missing)}. "
            f"See: nlitune data inspect {dataset.name} --embedding {embedding.name}"
        )
    return EncodedData(
        train=corpus.splits["train"],
        dev=corpus.splits["dev"],
        test=corpus.splits["test"],
        label_names=corpus.label_names,
        words=corpus.words,
        vectors=vectors,
        corpus_fingerprint=corpus.fingerprint,
        vectors_fingerprint=digest(corpus.words, vectors),
        coverage=coverage,
        mean_vector_length=float(np.linalg.norm(vectors[found], axis=1).mean(dtype=np.float64)),
        warnings=tuple(warnings),
    )


def wanted_words(corpus: Corpus, dataset: DatasetSpec) -> set[str]:
    """Every word whose vector the corpus may use."""
    return {*corpus.words[1:], *dataset.substitutions.values()}


def select_vectors(
    corpus: Corpus, rows: Vectors, dataset: DatasetSpec
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """A vector for each of the corpus's words, and whether the embedding had it.

    Subwords come last: they serve only a word that no case and no substitution finds.
    """
    composed = {word: row for row, word in enumerate(rows.composed, len(rows.words))}
    whole = Lookup(rows.words, dataset.substitutions).rows(corpus.words)
    chosen = np.array(
        [
            composed.get(word, -1) if row is None else row
            for word, row in zip(corpus.words, whole, strict=True)
        ]
    )
    found = chosen >= 0
    vectors = np.zeros((len(chosen), rows.matrix.shape[1]), np.float32)
    vectors[found] = rows.matrix[chosen[found]]
    return vectors, found


def _words_of(datasets: list[DatasetSpec], home: Home) -> set[str]:
    words: set[str] = set()
    for dataset in datasets:
        with suppress(NlituneError):  # it is reported when that dataset's own turn comes
            words |= wanted_words(load_corpus(dataset, home), dataset)
    return words
