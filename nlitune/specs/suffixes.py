"""The fixed words that may follow a study's name."""

import re

SAMPLERS = ("grid", "tpe", "random")
PRUNERS = ("none", "median", "halving", "hyperband")
EPOCH_CAP = re.compile(r"e([0-9]+)")
SEED = re.compile(r"seed([0-9]+)")


def reserved_kind(word: str) -> str | None:
    """What `word` would be read as in a study's name, or None if it is free to use."""
    kinds = {
        "a sampler": word in SAMPLERS,
        "a pruner": word in PRUNERS,
        "an epoch cap": EPOCH_CAP.fullmatch(word),
        "a seed": SEED.fullmatch(word),
    }
    return next((kind for kind, matches in kinds.items() if matches), None)
