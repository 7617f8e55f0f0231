"""A dataset as training sees it: word ids, labels and the vectors of those words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nlitune.data.encoders import Encoder

BLANK = 0
"""The word id of padding, and of the single token of an empty sentence. Its vector is zero."""


@dataclass(frozen=True, eq=False)
class TokenIds:
    """Sentences of word ids, end to end. Every sentence has at least one token."""

    ids: NDArray[np.int32]  # (tokens,)
    offsets: NDArray[np.int64]  # (sentences + 1,)

    @classmethod
    def from_lists(cls, sentences: Sequence[Sequence[int] | NDArray[np.int32]]) -> "TokenIds":
        filled = [sentence if len(sentence) else (BLANK,) for sentence in sentences]
        offsets = np.cumsum([0, *map(len, filled)], dtype=np.int64)
        return cls(np.fromiter(chain.from_iterable(filled), np.int32, offsets[-1]), offsets)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def joined(self, other: "TokenIds") -> "TokenIds":
        offsets = np.concatenate([self.offsets, other.offsets[1:] + len(self.ids)])
        return TokenIds(np.concatenate([self.ids, other.ids]), offsets)

    def padded(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The given sentences as (ids, lengths), of shapes (rows, longest) and (rows,)."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        steps = np.arange(lengths.max())
        real = steps < lengths[:, None]
        ids = np.full(real.shape, BLANK, np.int64)
        ids[real] = self.ids[(starts[:, None] + steps)[real]]
        return ids, lengths


@dataclass(frozen=True, eq=False)
class Texts:
    """Pairs as they were written."""

    premises: Sequence[str]
    hypotheses: Sequence[str]

    def __len__(self) -> int:
        return len(self.premises)

    @property
    def sides(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.premises, self.hypotheses

    def take(self, rows: NDArray[np.int64]) -> "Texts":
        return Texts([self.premises[row] for row in rows], [self.hypotheses[row] for row in rows])


Pairs = tuple[TokenIds, TokenIds] | Texts
"""What a network reads: the word ids of premises and hypotheses, or their text."""


@dataclass(frozen=True, eq=False)
class EncodedSplit:
    """The pairs of one split."""

    premises: TokenIds
    hypotheses: TokenIds
    labels: NDArray[np.int64]  # (pairs,), positions in `EncodedData.label_names`
    text: Texts | None = None  # kept where the embedding is no word vectors

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def pairs(self) -> Pairs:
        return self.text or (self.premises, self.hypotheses)

    def joined(self, other: "EncodedSplit") -> "EncodedSplit":
        """Its pairs and then the other's."""
        text = None
        if self.text and other.text:
            text = Texts(
                *([*a, *b] for a, b in zip(self.text.sides, other.text.sides, strict=True))
            )
        return EncodedSplit(
            self.premises.joined(other.premises),
            self.hypotheses.joined(other.hypotheses),
            np.concatenate([self.labels, other.labels]),
            text,
        )

    def take(self, rows: NDArray[np.int64]) -> "EncodedSplit":
        premises, hypotheses = (
            TokenIds.from_lists(
                [side.ids[side.offsets[row] : side.offsets[row + 1]] for row in rows]
            )
            for side in (self.premises, self.hypotheses)
        )
        return EncodedSplit(
            premises, hypotheses, self.labels[rows], self.text and self.text.take(rows)
        )


@dataclass(frozen=True, eq=False)
class EncodedData:
    """One dataset under one embedding."""

    train: EncodedSplit
    dev: EncodedSplit
    test: EncodedSplit
    label_names: tuple[str, ...]
    words: tuple[str, ...]  # by word id; words[BLANK] is ""
    vectors: NDArray[np.float32]  # (words, width); zero for a word that the embedding lacks
    corpus_fingerprint: str  # of the parsed pairs of each split and their tokens
    vectors_fingerprint: str  # of the selected vectors, or of the encoder and the text as written
    coverage: float  # the share of the corpus's tokens that have a vector
    mean_vector_length: float  # over the words that have one
    warnings: tuple[str, ...] = ()  # leaks, low coverage, skipped rows, a short sample
    encoder: Encoder | None = None
    frozen_cache: Path | None = None  # where the outputs of its frozen layers are kept
    folds: NDArray[np.int64] | None = None  # each pair's, where `train` and `dev` are one split
