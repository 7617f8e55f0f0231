"""Dealing pairs into splits or folds: each group whole, and each class in its usual share.

The result depends on the pairs and the seed, and not on the order of the pairs. scikit-learn is
asked for no shuffle, since its releases shuffle differently.
"""

import logging
import warnings
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nlitune.data.corpora.pairs import Pair
from nlitune.data.groups import Ids, groupings
from nlitune.errors import NlituneError, require_whole

logger = logging.getLogger(__name__)

_MOST_FOLDS = 20
_BUNDLES = 25
"""For each fold. scikit-learn takes a millisecond for a group, so many are bundled into few."""
_FEW = 5
"""A split may lack a class by chance if its share of that class is fewer pairs than this."""


class Deal(NamedTuple):
    parts: dict[str, list[Pair]]
    note: str  # what was done about groups that are too large, if any are


def deal_splits(pairs: Sequence[Pair], shares: Mapping[str, float], seed: int = 0) -> Deal | None:
    """Pairs by split, in about these shares; the first split takes the rest. None if too few."""
    labels, names = _labels(pairs), list(shares)
    wanted = len(pairs) * np.array(list(shares.values())) / sum(shares.values())
    tried = []
    for groups in groupings(pairs, seed):
        tried.append((groups, places := _places(labels, groups, wanted)))
        if _serves(labels, places, wanted):
            break
    else:
        filled = [len(np.unique(places)) == len(names) for _, places in tried]
        if not any(filled):
            return None
        del tried[filled.index(True) + 1 :]
    places = tried[-1][1]
    parts = dict(zip(names, _parts(pairs, places, len(names)), strict=True))
    size, first = _largest(tried[0][0])
    if len(tried) > 1:
        return Deal(parts, _loosened(pairs, tried[0][0]))
    if size <= max(_FEW, wanted.min()):
        return Deal(parts, "")
    sizes = ", ".join(f"{len(part):,} for {name}" for name, part in parts.items())
    whole = f"It went whole to {names[places[first]]}, and the pairs are now {sizes}."
    return Deal(parts, f"{_describe(pairs, tried[0][0])} {whole}")


def deal_folds(pairs: Sequence[Pair], count: int, seed: int = 0) -> Ids:
    """Each pair's fold, among `count` of about one size."""
    require_whole(2, "folds", count)
    if len(pairs) >= count:
        labels, (full, loose) = _labels(pairs), groupings(pairs, seed)
        folds = _folds(labels, full, count)
        if not _serves(labels, folds, np.full(count, len(pairs) / count)) and (full != loose).any():
            logger.warning("%s", _loosened(pairs, full))
            folds = _folds(labels, loose, count)
        if len(np.unique(folds)) == count:
            return folds
    raise NlituneError(f"{len(pairs):,} pairs make too few groups for {count} folds.")


def _places(labels: Ids, groups: Ids, wanted: NDArray[np.float64]) -> Ids:
    """Each pair's split. The last is taken first, and the first is what is left."""
    places = np.zeros(len(labels), np.int64)
    for place in range(len(wanted) - 1, 0, -1):
        if (left := np.flatnonzero(places == 0)).size:
            size = max(1, min(round(wanted[place]), len(left) - place))
            places[left[_take(labels[left], groups[left], size)]] = place
    return places


def _take(labels: Ids, groups: Ids, size: int) -> NDArray[np.bool_]:
    """Flags for whole groups that have about `size` pairs between them."""
    total = len(labels)
    if size >= total or not np.ptp(groups):
        return np.ones(total, bool)
    pool = np.bincount(groups)[groups] <= size
    if not size < pool.sum() < total:  # no group is too large, or too few others are left
        if 2 * size > total:
            return ~_take(labels, groups, total - size)
        if _MOST_FOLDS * size >= total:
            return _best_folds(labels, groups, Fraction(size, total))
        pool = _best_folds(labels, groups, Fraction(1, 10))
    pool[pool.copy()] = _take(labels[pool], groups[pool], size)
    return pool


def _best_folds(labels: Ids, groups: Ids, share: Fraction) -> NDArray[np.bool_]:
    """Flags for a share of some folds: those whose classes are most nearly an even part."""
    share = share.limit_denominator(_MOST_FOLDS)
    count = min(share.denominator, len(np.unique(groups)))
    folds = _folds(labels, groups, count)
    table = _counts(labels, folds, count)
    misfit = np.abs(count * table - table.sum(0)).sum(1)
    best = np.lexsort((misfit, table.sum(1) == 0))[: max(1, round(share * count))]
    return np.isin(folds, best)


def _folds(labels: Ids, groups: Ids, count: int) -> Ids:
    from sklearn.model_selection import StratifiedGroupKFold  # it takes a second to import

    bundles = np.unique(groups, return_inverse=True)[1] % (_BUNDLES * count)
    if bundles.max() < count:
        return bundles
    if np.bincount(labels).max() < count:  # it refuses classes that are all so small
        labels = np.zeros_like(labels)
    folds = np.zeros(len(labels), np.int64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        for fold, (_, rows) in enumerate(StratifiedGroupKFold(count).split(folds, labels, bundles)):
            folds[rows] = fold
    return folds


def _serves(labels: Ids, places: Ids, wanted: NDArray[np.float64]) -> bool:
    """Whether each part has half the pairs that it should, and two classes if it can expect to."""
    table = _counts(labels, places, len(wanted))
    expected = np.outer(wanted / len(labels), table.sum(0))
    has_classes = (table > 0).sum(1) >= np.minimum(2, (expected >= _FEW).sum(1))
    return bool((has_classes & (2 * table.sum(1) >= wanted)).all())


def _counts(labels: Ids, places: Ids, count: int) -> Ids:
    table = np.zeros((count, labels.max() + 1), np.int64)  # (parts, classes)
    np.add.at(table, (places, labels), 1)
    return table


def _labels(pairs: Sequence[Pair]) -> Ids:
    numbers = {label: at for at, label in enumerate(sorted({pair.label for pair in pairs}))}
    return np.array([numbers[pair.label] for pair in pairs], np.int64)


def _parts(pairs: Sequence[Pair], places: Ids, count: int) -> list[list[Pair]]:
    return [list(compress(pairs, (places == part).tolist())) for part in range(count)]


def _largest(groups: Ids) -> tuple[int, int]:
    """The size of the largest group, and the position of its first pair."""
    sizes = np.bincount(groups)[groups]
    return int(sizes.max()), int(sizes.argmax())


def _describe(pairs: Sequence[Pair], groups: Ids) -> str:
    size, first = _largest(groups)
    pair = pairs[first]
    which = f'"{pair.group[:60]}"' if pair.group else f'the premise "{pair.premise[:60]}"'
    return f"{size:,} of the {len(pairs):,} pairs are one group, that of {which}."


def _loosened(pairs: Sequence[Pair], groups: Ids) -> str:
    kept = "those of one group_column value" if any(pair.group for pair in pairs) else "equal pairs"
    return (
        f"{_describe(pairs, groups)} Such groups are too large to split by premise, so only {kept} "
        "were kept together. The splits share premises, and scores may be too high."
    )
