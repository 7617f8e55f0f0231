"""The words that a saved model knows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nlitune.data.lookup import Lookup


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The corpus's words as training left them, and the first rows of the embedding's file."""

    corpus_words: Sequence[str]
    corpus_vectors: NDArray[np.float32]
    pretrained_words: Sequence[str]
    pretrained_vectors: NDArray[np.float32]
    substitutions: Mapping[str, str]

    @property
    def width(self) -> int:
        return self.corpus_vectors.shape[1]

    def vectors(self, words: Sequence[str]) -> NDArray[np.float32]:
        """A row for each word, and zeros for one outside the vocabulary: (words, width).

        A word of the corpus gets the very vector that it had in the trial. Any other is looked
        up as the corpus's words were: as written, in another case, through the substitutions.
        """
        found = np.zeros((len(words), self.width), np.float32)
        pretrained = len(self.pretrained_words)
        for place, word in enumerate(words):
            if (row := self._corpus_rows.get(word)) is not None:
                found[place] = self.corpus_vectors[row]
            elif (row := self._lookup.row(word)) is not None:
                found[place] = (
                    self.pretrained_vectors[row]
                    if row < pretrained
                    else self.corpus_vectors[row - pretrained]
                )
        return found

    @cached_property
    def _corpus_rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.corpus_words)}

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup([*self.pretrained_words, *self.corpus_words], self.substitutions)
