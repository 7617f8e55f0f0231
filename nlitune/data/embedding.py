"""An embedding's rows: those that a corpus needs, cached, or the first of its file."""

import logging
from collections.abc import Callable, Collection

from nlitune.data.cache import Arrays, Entry, Facts
from nlitune.data.corpus import Corpus
from nlitune.data.coverage import wanted_words
from nlitune.data.sources import Input, vector_input
from nlitune.data.vectors.reading import read_vectors
from nlitune.data.vectors.scan import Vectors
from nlitune.data.vectors.trained import train_vectors
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.embeddings import EmbeddingSpec, Training

logger = logging.getLogger(__name__)

Words = Collection[str]


def first_rows(
    embedding: EmbeddingSpec, language: str, home: Home, count: int | None
) -> Vectors | None:
    """The first `count` words of the original file, or all, normalised as the embedding says.

    None for an embedding that is trained on the corpus, which has no words but the corpus's.
    """
    if embedding.is_trained(language):
        return None
    file = vector_input(embedding, language).locate(home)
    rows = read_vectors(file, first=count, read_on=False)
    return rows.normalized() if embedding.normalize else rows


def rows_for(
    corpus: Corpus,
    dataset: DatasetSpec,
    embedding: EmbeddingSpec,
    home: Home,
    *,
    later: Callable[[], Words] = tuple,
) -> Vectors:
    """Rows that include the corpus's words in every case, normalised as the embedding says.

    If the file has to be read, it is also searched for the words that `later` gives.
    """
    if embedding.train and embedding.is_trained(dataset.language):
        rows = _trained(corpus, embedding.train, home)
    else:
        given = vector_input(embedding, dataset.language)
        rows = _pretrained(given, wanted_words(corpus, dataset), later, home)
    return rows.normalized() if embedding.normalize else rows


def _pretrained(given: Input, wanted: Words, later: Callable[[], Words], home: Home) -> Vectors:
    # One entry holds every word ever asked of a file, so only new words cause it to be read.
    entry = Entry.of(home, "vectors", identity=given.source.model_dump(), state=given.state())

    def read() -> tuple[Facts, Arrays]:
        file, stored = given.locate(home), entry.read()
        asked = {*wanted, *later(), *(stored[0]["asked"] if stored else ())}
        logger.info("Reading the vectors in %s", file)
        return _packed(read_vectors(file, wanted=asked), asked)

    return _unpacked(*entry.read_or_build(read, lambda facts: {*wanted} <= {*facts["asked"]}))


def _trained(corpus: Corpus, settings: Training, home: Home) -> Vectors:
    def train() -> tuple[Facts, Arrays]:
        logger.info("Training %s vectors on the training split", settings.algorithm)
        sentences = corpus.sentences("train")
        return _packed(train_vectors(sentences, settings, corpus.words[1:]))

    entry = Entry.of(home, "trained", identity=[corpus.fingerprint, settings.model_dump()])
    return _unpacked(*entry.read_or_build(train))


def _packed(vectors: Vectors, asked: Words = ()) -> tuple[Facts, Arrays]:
    facts = {key: value for key, value in vars(vectors).items() if key != "matrix"}
    return {"asked": sorted(asked), "vectors": facts}, {"matrix": vectors.matrix}


def _unpacked(facts: Facts, arrays: Arrays) -> Vectors:
    return Vectors(matrix=arrays["matrix"], **facts["vectors"])
