"""The suffixes of a study's name."""

import re

from nlitune.specs.spec import Table
from nlitune.specs.study import PRUNERS, SAMPLERS

EPOCH_CAP = re.compile(r"e([0-9]+)")
SEED = re.compile(r"seed([0-9]+)")
_FORMS = {
    **dict.fromkeys(("sampler", "space", "protocol", "pruner", "metric", "precision"), "{}"),
    **{"max_epochs": "e{}", "seed": "seed{}", "warm_start": "warm-{}", "tag": "{}"},
}


def label(base_name: str, choices: Table) -> str:
    """A study's name: its three parts, and a suffix for each departure from a default."""
    suffixes = (form.format(choices[key]) for key, form in _FORMS.items() if choices.get(key))
    return ".".join([base_name, *suffixes])


def reserved_kind(word: str) -> str | None:
    """What `word` is always read as in a study's name, or None if it is free to use."""
    kinds = {
        "a sampler": word in SAMPLERS,
        "a pruner": word in PRUNERS,
        "an epoch cap": EPOCH_CAP.fullmatch(word),
        "a seed": SEED.fullmatch(word),
    }
    return next((kind for kind, matches in kinds.items() if matches), None)
