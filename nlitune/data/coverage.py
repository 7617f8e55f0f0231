"""Give each of a corpus's words its vector, and tell which words have none."""

import difflib
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nlitune.data.corpus import Corpus
from nlitune.data.lookup import Lookup
from nlitune.data.vectors.scan import Vectors
from nlitune.specs.datasets import TextSettings


@dataclass(frozen=True, eq=False)
class Coverage:
    """A corpus's vocabulary under an embedding. Each array goes by word id."""

    words: tuple[str, ...]
    counts: NDArray[np.int64]
    found: NDArray[np.bool_]
    vectors: NDArray[np.float32]

    @property
    def of_tokens(self) -> float:
        return float(self.counts[self.found].sum() / self.counts.sum())

    @property
    def of_words(self) -> float:
        return float(self.found.sum() / np.count_nonzero(self.counts))

    @property
    def mean_length(self) -> float:
        lengths = np.linalg.norm(self.vectors[self.found], axis=1)
        return float(lengths.mean(dtype=np.float64)) if len(lengths) else 0.0

    def missing(self, most: int) -> dict[str, int]:
        """The commonest words that have no vector, with their counts."""
        ids = np.flatnonzero(~self.found & (self.counts > 0))
        commonest = ids[np.argsort(-self.counts[ids], kind="stable")[:most]]
        return {self.words[id]: int(self.counts[id]) for id in commonest}

    def substitutes(self, missing: list[str]) -> dict[str, str]:
        """For those words that have one, a word of the corpus with a vector and a like spelling."""
        by_count = sorted(np.flatnonzero(self.found), key=self.counts.__getitem__)
        known = {_without_accents(self.words[id]): self.words[id] for id in by_count}
        guesses = {word: _respelt(_without_accents(word), known.keys()) for word in missing}
        return {word: known[guess] for word, guess in guesses.items() if guess}


def wanted_words(corpus: Corpus, settings: TextSettings) -> set[str]:
    """Every word whose vector the corpus may use."""
    return {*corpus.words[1:], *settings.substitutions.values()}


def cover(corpus: Corpus, rows: Vectors, settings: TextSettings) -> Coverage:
    """Look each word up. Subwords serve only one that no case and no substitution finds."""
    composed = {word: row for row, word in enumerate(rows.composed, len(rows.words))}
    whole = Lookup(rows.words, settings.substitutions).rows(corpus.words)
    chosen = np.array(
        [
            composed.get(word, -1) if row is None else row
            for word, row in zip(corpus.words, whole, strict=True)
        ]
    )
    found = chosen >= 0
    vectors = np.zeros((len(chosen), rows.matrix.shape[1]), np.float32)
    vectors[found] = rows.matrix[chosen[found]]
    return Coverage(corpus.words, corpus.word_counts(), found, vectors)


def _respelt(word: str, known: Collection[str]) -> str | None:
    """A known word that is very close to this one, or close and made of the same letters."""
    letters = sorted(word)
    anagrams = [other for other in known if len(other) == len(word) and sorted(other) == letters]
    matches = difflib.get_close_matches(word, known, cutoff=0.88)
    return next(iter(matches or difflib.get_close_matches(word, anagrams, cutoff=0.65)), None)


def _without_accents(word: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c))
