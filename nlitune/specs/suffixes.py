"""The fixed words of a study's name, and which of them give way to a user's own."""

import re

SAMPLERS = ("grid", "tpe", "random", "gp", "cmaes", "qmc")
PRUNERS = ("none", "median", "halving", "hyperband")
PRECISIONS = ("float32", "tf32", "bfloat16")
EPOCH_CAP = re.compile(r"e([0-9]+)")
SEED = re.compile(r"seed([0-9]+)")

FIRST_RELEASE = {
    "sampler": ("grid", "tpe", "random"),
    "datasets": ("assin2", "sick", "sick2014", "rsnli", "snli"),
    "embeddings": ("glove", "glove100", "word2vec", "fasttext", "trained"),
    "models": (
        *("simple", "cnn", "dual", "concat", "bow", "ebim", "ebim_weighted", "calypso"),
        *("calypso_no_soft", "calypso_no_hard", "calypso_no_full", "calypso_no_maxpool"),
    ),
    "spaces": ("thesis", "bow", "ebim", "calypso", "bow_paper", "calypso_paper"),
    "protocols": ("thesis", "quick", "calypso"),
    "groups": ("thesis",),
}
"""Any other built-in name may have been a user's own first, so the user's meaning wins."""


def reserved_kind(word: str) -> str | None:
    """What `word` is always read as in a study's name, or None if it is free to use."""
    kinds = {
        "a sampler": word in FIRST_RELEASE["sampler"],
        "a pruner": word in PRUNERS,
        "an epoch cap": EPOCH_CAP.fullmatch(word),
        "a seed": SEED.fullmatch(word),
    }
    return next((kind for kind, matches in kinds.items() if matches), None)
