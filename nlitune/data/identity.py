"""Pairs known by their text, whatever the names of their files and their dataset."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from nlitune.data.cache import Arrays, Entry, Facts, digest
from nlitune.data.corpora.pairs import Pair
from nlitune.data.splits import read_splits, splits_state
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A dataset's test pairs."""

    fingerprint: str  # of their text, their labels and their order
    clusters: NDArray[np.int64]  # (pairs,): the position of the first pair with the same premise


def held_out(dataset: DatasetSpec, home: Home) -> HeldOut:
    """The same with and without premises, since both are tested on the same pairs."""
    dataset = dataset.model_copy(update={"premises": True})

    def build() -> tuple[Facts, Arrays]:
        pairs = read_splits(dataset, home).parts["test"].pairs
        first: dict[str, int] = {}
        clusters = [first.setdefault(_bare(pair.premise), at) for at, pair in enumerate(pairs)]
        fingerprint = "h" + digest([pair[:3] for pair in pairs])  # no number to a spreadsheet
        return {"fingerprint": fingerprint}, {"clusters": np.array(clusters, np.int64)}

    entry = Entry.of(home, "held-out", identity=dataset.model_dump(), state=splits_state(dataset))
    facts, arrays = entry.read_or_build(build)
    return HeldOut(facts["fingerprint"], arrays["clusters"])


@dataclass(frozen=True, eq=False)
class KnownPairs:
    """A dataset's pairs in all splits, without their text."""

    hashes: NDArray[np.int64]  # (pairs,)
    labels: NDArray[np.uint8]  # (pairs,), positions among the label names
    trained: NDArray[np.bool_]  # (pairs,)

    def count_trained_on(self, pairs: Sequence[Pair]) -> int:
        """How many are training pairs, as they are or with the sentences swapped."""
        sides = (_hashes(pair[:2] for pair in pairs), _hashes(pair[1::-1] for pair in pairs))
        return int(np.isin(sides, self.hashes[self.trained]).any(axis=0).sum())

    def vouch_for(self, pairs: Sequence[Pair], label_names: Sequence[str]) -> bool:
        """Whether most of the pairs are among these, and none of them under another label."""
        hashes, labels = _hashes(pair[:2] for pair in pairs), np.array([p.label for p in pairs])
        agreeing = sum(
            np.isin(hashes[labels == name], self.hashes[self.labels == at]).sum()
            for at, name in enumerate(label_names)
        )
        return bool(agreeing == np.isin(hashes, self.hashes).sum() > len(pairs) / 2)


def known_pairs(dataset: DatasetSpec, home: Home) -> KnownPairs:
    splits = read_splits(dataset.model_copy(update={"premises": True}), home)
    pairs = [pair for part in splits.parts.values() for pair in part.pairs]
    sizes = [len(part.pairs) for part in splits.parts.values()]
    return KnownPairs(
        _hashes(pair[:2] for pair in pairs),
        np.array([splits.label_names.index(pair.label) for pair in pairs], np.uint8),
        np.repeat([name == "train" for name in splits.parts], sizes),
    )


def _hashes(pairs: Iterable[Sequence[str]]) -> NDArray[np.int64]:
    texts = ("\0".join(map(_bare, pair)).encode(errors="replace") for pair in pairs)
    digests = (hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")


def _bare(sentence: str) -> str:
    """Without case, spacing or punctuation. Model folders hold its hashes, so it never changes."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", sentence).casefold()) or sentence
