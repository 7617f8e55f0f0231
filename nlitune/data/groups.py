"""Which pairs are so alike that they must be on one side of a split."""

import functools
import hashlib
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
import regex
from numpy.typing import NDArray

from nlitune.data.corpora.pairs import Pair

Ids = NDArray[np.int64]
Hashes = NDArray[np.uint64]

_IGNORED = regex.compile(r"[\p{P}\p{Z}\p{Cc}\p{Cf}]+")  # punctuation, spaces, what is unseen


def groupings(pairs: Sequence[Pair], seed: int) -> Iterator[Ids]:
    """Each pair's group, under the full rule and then under a looser one.

    The full rule joins pairs that share a premise, that are equal in either order, or that share a
    `Pair.group`. The looser one joins only those of one `Pair.group` if any has one, and else only
    equal pairs. Case, spacing and punctuation tell no sentences apart.

    Groups are numbered in an order that the seed and their contents decide, and nothing else.
    """

    def hashed(text: str) -> int:
        return int.from_bytes(hashlib.blake2b(f"{seed} {text}".encode(), digest_size=8).digest())

    @functools.cache
    def of_sentence(sentence: str) -> int:
        return hashed(_IGNORED.sub("", unicodedata.normalize("NFKC", sentence).casefold()))

    premises = np.array([of_sentence(pair.premise) for pair in pairs], np.uint64)
    equal = premises + np.array([of_sentence(pair.hypothesis) for pair in pairs], np.uint64)
    named = equal.copy()
    for at, pair in enumerate(pairs):
        if pair.group:
            named[at] = hashed(f" {pair.group}")
    for keys in ((premises, equal, named), (named,)):
        groups = _joined(keys)
        contents = np.zeros(groups.max() + 1, np.uint64)
        np.add.at(contents, groups, named)
        yield np.unique(contents[groups], return_inverse=True)[1]


def _joined(keys: Sequence[Hashes]) -> Ids:
    """The components of the graph in which each pair leads to the first that shares a key."""
    from scipy.sparse import coo_matrix, csgraph  # a dataset that is cached does without SciPy

    firsts = []
    for key in keys:
        _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    size = len(keys[0])
    edges = np.tile(np.arange(size), len(keys)), np.concatenate(firsts)
    graph = coo_matrix((np.ones(size * len(keys)), edges), (size, size))
    return csgraph.connected_components(graph, directed=False)[1]
