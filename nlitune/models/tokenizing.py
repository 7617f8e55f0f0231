"""Pairs as an encoder's tokenizer joins them, in time and memory that grow with their length."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlitune.data.encoded import Texts, TokenIds

CHARACTERS_AT_ONCE = 250_000


@dataclass(frozen=True, eq=False)
class Tokens:
    """Each pair as one sequence."""

    words: TokenIds
    segments: TokenIds | None  # which sentence each token belongs to, if the encoder is told
    truncated: NDArray[np.bool_]  # (pairs,)


def tokenize(tokenizer: Any, texts: Texts, max_length: int) -> Tokens:
    """What the tokenizer gives under `truncation=True`."""
    words, segments, truncated = [], [], []
    for sides in _chunks(texts):
        found = tokenizer(*sides, verbose=False)
        long = [len(ids) > max_length for ids in found["input_ids"]]
        if any(long) and not found.is_fast:
            found = tokenizer(*sides, truncation=True, max_length=max_length)
        for row, ids in enumerate(found["input_ids"]):
            kept: Any = slice(None)
            if len(ids) > max_length:
                kept = _kept(found.sequence_ids(row), max_length, tokenizer.truncation_side)
            words.append(np.array(ids, np.int32)[kept])
            if "token_type_ids" in found:
                segments.append(np.array(found["token_type_ids"][row], np.int32)[kept])
        truncated += long
    return Tokens(
        TokenIds.from_lists(words),
        TokenIds.from_lists(segments) if segments else None,
        np.array(truncated, bool),
    )


def _chunks(texts: Texts) -> Iterator[list[list[str]]]:
    sizes = np.cumsum([len(p) + len(h) for p, h in zip(*texts.sides, strict=True)])
    starts = np.flatnonzero(np.diff(sizes // CHARACTERS_AT_ONCE, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(texts)], strict=False):
        # A tokenizer refuses the surrogates that undecodable bytes leave in a string.
        yield [[t.encode(errors="replace").decode() for t in s[start:end]] for s in texts.sides]


def _kept(sentence_of: list[int | None], max_length: int, side: str) -> NDArray[np.bool_]:
    """Which tokens of a long pair stay: the shorter sentence has up to half of the room.

    The Rust tokenizers' own truncation also builds every combination of the two sentences'
    leftover pieces, which takes memory that grows with the product of their lengths.
    """
    sentence = np.array(sentence_of, float)  # NaN at the special tokens
    kept = np.isnan(sentence)
    room = max_length - int(kept.sum())
    shorter, longer = sorted((np.flatnonzero(sentence == number) for number in (0, 1)), key=len)
    share = min(len(shorter), room // 2)
    for places, count in ((shorter, share), (longer, room - share)):
        kept[(places if side == "right" else places[::-1])[:count]] = True
    return kept
