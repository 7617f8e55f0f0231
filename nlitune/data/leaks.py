"""Pairs that a model meets in one split and is then scored on in another."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, pairwise

from nlitune.data.encoded import EncodedSplit, TokenIds


@dataclass(frozen=True)
class Leak:
    """How many pairs of `split` have the same words as a pair of the earlier split `source`."""

    source: str
    split: str
    pairs: int  # all those of `split`
    same: int
    swapped: int  # found only with premise and hypothesis exchanged
    first: int  # the position in `split` of the first of either kind

    def __str__(self) -> str:
        return (
            f"{self.same + self.swapped:,} of the {self.pairs:,} {self.split} pairs leak from "
            f"{self.source} ({self.same:,} the same, {self.swapped:,} with the sentences swapped)."
        )


def find_leaks(splits: Mapping[str, EncodedSplit]) -> list[Leak]:
    """The leaks from each split into each later one."""
    pairs = {
        name: list(zip(_sentences(split.premises), _sentences(split.hypotheses), strict=True))
        for name, split in splits.items()
    }
    leaks = []
    for source, split in combinations(pairs, 2):
        either_way = {*pairs[split], *(pair[::-1] for pair in pairs[split])}
        seen = either_way.intersection(pairs[source])
        found = [at for at, pair in enumerate(pairs[split]) if pair in seen or pair[::-1] in seen]
        if found:
            same = sum(pairs[split][at] in seen for at in found)
            leaks.append(Leak(source, split, len(pairs[split]), same, len(found) - same, found[0]))
    return leaks


def _sentences(side: TokenIds) -> list[bytes]:
    packed = side.ids.tobytes()
    return [packed[start:end] for start, end in pairwise((side.offsets * 4).tolist())]
