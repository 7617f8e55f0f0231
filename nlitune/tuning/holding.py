"""How many pairs `tune` holds out: enough to choose by, and no more than pay for their time."""

from dataclasses import replace

from nlitune.data.corpora.pairs import Pair
from nlitune.data.dealing import deal_splits
from nlitune.data.splits import Splits

FEWEST_DEV = 200
MOST_DEV, MOST_TEST = 1000, 2000
MOST_FOLDED = 1000
"""With more pairs, a dev split leaves enough to train on, and takes half the time of folds."""
FOLDS = 3
"""Each is a network to train, so five would take twice the time."""


def folds_for(splits: Splits) -> int:
    """1 if the dev split can choose the winner alone."""
    train, dev = (len(splits.parts[name].pairs) for name in ("train", "dev"))
    return FOLDS if dev < FEWEST_DEV and train + dev <= MOST_FOLDED else 1


def resized(splits: Splits, *, were_dealt: bool) -> Splits:
    """The same object, unless dev is too small or too large. Groups move whole.

    Where all three splits `were_dealt` from one file, training gets what dev and test can spare.
    Otherwise the rest of dev is left out, and the test split stays as it is.
    """
    train, dev, test = (part.pairs for part in splits.parts.values())
    warnings = list(splits.warnings)

    def take(size: int, pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
        """About so many of the pairs, and the rest."""
        shares = {"rest": len(pairs) - size, "taken": size}
        if size >= len(pairs) or not (deal := deal_splits(pairs, shares)):
            return pairs[:size], pairs[size:]
        warnings.extend(filter(None, [deal.note]))
        return deal.parts["taken"], deal.parts["rest"]

    if len(dev) < FEWEST_DEV and folds_for(splits) == 1:
        more, train = take(FEWEST_DEV - len(dev), train)
        dev = dev + more
    elif len(dev) > 2 * MOST_DEV:
        dev, spare = take(MOST_DEV, dev)
        if were_dealt:
            test, more = take(MOST_TEST, test)
            train = train + spare + more
    else:
        return splits
    both = zip(splits.parts.items(), (train, dev, test), strict=True)
    parts = {name: replace(part, pairs=pairs) for (name, part), pairs in both}
    return replace(splits, parts=parts, warnings=warnings)
