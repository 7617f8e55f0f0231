"""One dataset under one embedding, ready for training."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nlitune.data.cache import digest
from nlitune.data.corpus import load_corpus, load_corpus_leniently
from nlitune.data.coverage import cover, wanted_words
from nlitune.data.embedding import rows_for
from nlitune.data.encoded import EncodedData, Texts
from nlitune.data.encoders import locate_encoder
from nlitune.data.sources import vector_input
from nlitune.data.splits import read_splits
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.embeddings import EmbeddingSpec

LOW_COVERAGE = 0.9


def load_data(
    dataset: DatasetSpec,
    embedding: EmbeddingSpec,
    home: Home,
    *,
    others: Iterable[DatasetSpec] = (),
) -> EncodedData:
    """Download, read and encode whatever the cache lacks.

    `others` are datasets that will be loaded under this embedding later. If the vector file has
    to be read, the same pass takes their words, so that it need not be read again.
    """
    if embedding.kind != "vectors":
        return _load_text(dataset, embedding, home)
    if not embedding.is_trained(dataset.language):
        vector_input(embedding, dataset.language).require()  # before a corpus is fetched for it
    corpus = load_corpus(dataset, home)
    source = embedding.source(dataset.language)
    sharing = (other for other in others if embedding.source(other.language) == source)
    rows = rows_for(corpus, dataset, embedding, home, later=lambda: _words_of(sharing, home))
    coverage = cover(corpus, rows, dataset)
    lacking = ", ".join(f'"{word[:30]}"' for word in coverage.missing(5))
    if not coverage.found.any():
        raise NlituneError(
            f'The embedding "{embedding.name}" has none of the words of {dataset.name}, such as '
            f"{lacking}. Check the dataset's language and its text rule."
        )
    warnings = [*corpus.warnings, *rows.warnings]
    if coverage.of_tokens < LOW_COVERAGE:
        warnings.append(
            f"Low coverage: {embedding.name} has vectors for {coverage.of_tokens:.1%} of the "
            f"tokens of {dataset.name}, and lacks {lacking}. For more, run: nlitune data inspect "
            f"{dataset.name} --embedding {embedding.name}"
        )
    return EncodedData(
        train=corpus.splits["train"],
        dev=corpus.splits["dev"],
        test=corpus.splits["test"],
        label_names=corpus.label_names,
        words=corpus.words,
        vectors=coverage.vectors,
        corpus_fingerprint=corpus.fingerprint,
        vectors_fingerprint=digest(corpus.words, coverage.vectors),
        coverage=coverage.of_tokens,
        mean_vector_length=coverage.mean_length,
        warnings=tuple(warnings),
    )


def _load_text(dataset: DatasetSpec, embedding: EmbeddingSpec, home: Home) -> EncodedData:
    """The pairs as written. Their words serve only the baselines and the search for leaks."""
    encoder = locate_encoder(embedding, dataset.language, home)
    written = read_splits(dataset, home)
    corpus = load_corpus_leniently(dataset, home)
    train, dev, test = (
        replace(
            corpus.splits[name],
            text=Texts([p.premise for p in part.pairs], [p.hypothesis for p in part.pairs]),
        )
        for name, part in written.parts.items()
    )
    return EncodedData(
        train,
        dev,
        test,
        label_names=corpus.label_names,
        words=corpus.words,
        vectors=np.zeros((len(corpus.words), 0), np.float32),
        corpus_fingerprint=corpus.fingerprint,
        vectors_fingerprint=digest(written.fingerprint, encoder and encoder.revision),
        coverage=1.0,
        mean_vector_length=0.0,
        warnings=tuple(warning for warning in corpus.warnings if 'text = "' not in warning),
        encoder=encoder,
        frozen_cache=home.frozen,
    )


def _words_of(datasets: Iterable[DatasetSpec], home: Home) -> set[str]:
    words: set[str] = set()
    for dataset in datasets:
        with suppress(NlituneError):  # it is reported when that dataset's own turn comes
            words |= wanted_words(load_corpus(dataset, home), dataset)
    return words
