"""An embedding's rows: those that a corpus needs, cached, or the first of its file."""

import logging
from collections.abc import Callable, Collection

from nlitune.catalog.inputs import EmbeddingSpec, Training
from nlitune.data.cache import Arrays, Entry, Facts, locked
from nlitune.data.corpus import Corpus
from nlitune.data.sources import Input, vector_input
from nlitune.data.vectors.reading import read_vectors
from nlitune.data.vectors.scan import Vectors
from nlitune.data.vectors.trained import Sentences, train_vectors
from nlitune.home import Home

logger = logging.getLogger(__name__)


def first_rows(
    embedding: EmbeddingSpec, language: str, home: Home, count: int | None
) -> Vectors | None:
    """The first `count` words of the original file, or all, normalised as the embedding says.

    None for an embedding that is trained on the corpus, which has no words but the corpus's.
    """
    if embedding.train and not embedding.source(language):
        return None
    vectors = read_vectors(
        vector_input(embedding, language).locate(home), first=count, read_on=False
    )
    return vectors.normalized() if embedding.normalize else vectors


def pretrained_rows(
    given: Input, wanted: Collection[str], home: Home, later: Callable[[], Collection[str]] = tuple
) -> Vectors:
    """Rows that include every case of the `wanted` words.

    The cache holds the rows of every word ever asked of this file, so the file is read again only
    for new words. When it must be read, it is also searched for the words that `later` gives.
    """
    entry = Entry.of(home, "vectors", identity=given.source.model_dump(), state=given.state())
    stored = entry.read()
    if not stored or not set(stored[0]["asked"]).issuperset(wanted):
        asked = {*wanted, *later()}
        with locked(entry.path):
            stored = entry.read()
            earlier = set(stored[0]["asked"] if stored else ())
            if not stored or not earlier.issuperset(wanted):
                file = given.locate(home)
                logger.info("Reading the vectors in %s", file)
                stored = _packed(read_vectors(file, wanted=asked | earlier), asked | earlier)
                entry.write(*stored)
    return _unpacked(*stored)


def trained_rows(corpus: Corpus, settings: Training, home: Home) -> Vectors:
    """Vectors learnt from the training split alone."""
    entry = Entry.of(home, "trained", identity=[corpus.fingerprint, settings.model_dump()])
    if not (stored := entry.read()):
        with locked(entry.path):
            if not (stored := entry.read()):
                logger.info("Training %s vectors on the training split", settings.algorithm)
                sentences = Sentences(corpus.splits["train"], corpus.words)
                stored = _packed(train_vectors(sentences, settings, corpus.words[1:]))
                entry.write(*stored)
    return _unpacked(*stored)


def _packed(vectors: Vectors, asked: Collection[str] = ()) -> tuple[Facts, Arrays]:
    facts = {key: value for key, value in vars(vectors).items() if key != "matrix"}
    return {"asked": sorted(asked), "vectors": facts}, {"matrix": vectors.matrix}


def _unpacked(facts: Facts, arrays: Arrays) -> Vectors:
    return Vectors(matrix=arrays["matrix"], **facts["vectors"])
