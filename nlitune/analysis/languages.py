"""Transfer within a language against transfer across languages."""

import pandas as pd

from nlitune.analysis.pairs import ALL
from nlitune.analysis.setups import Setup

LENGTH_RATIO_LIMIT = 2
"""Longer vectors act like a higher learning rate, so beyond this ratio the grids differ."""

# The built-in datasets. Two with the same root share sentences, or translations of them.
_ROOTS = dict.fromkeys(("assin2", "assin2clean", "sick", "sick2014"), "sick")
_ROOTS |= dict.fromkeys(("snli", "rsnli"), "snli")
_LANGUAGES = {name: "pt" if name.startswith("assin2") else "en" for name in _ROOTS}


def languages(setup: Setup, spearman: pd.DataFrame, within: pd.DataFrame) -> pd.DataFrame:
    """Each pair's ρ, with what the two datasets share and how their vectors differ."""
    if spearman.empty:
        return pd.DataFrame()
    trials = setup.trials
    stored = trials[trials["language"] != ""].groupby("dataset")["language"].first()
    language = _LANGUAGES | stored.to_dict()
    lengths = trials.groupby(["embedding", "dataset"])["mean_vector_length"].mean().unstack()
    mean_within = within.groupby(["dataset_a", "dataset_b"])["rho"].mean()
    rows = []
    for row in spearman[spearman["model"] == ALL].to_dict("records"):
        a, b = row["dataset_a"], row["dataset_b"]
        kind = "unknown"
        if a in language and b in language:
            is_same = _without_region(language[a]) == _without_region(language[b])
            kind = "same" if is_same else "cross"
        row |= {
            "language_a": language.get(a, ""),
            "language_b": language.get(b, ""),
            "languages": kind,
            "shared_content": a in _ROOTS and _ROOTS[a] == _ROOTS.get(b),
            "rho_within": mean_within.get((a, b)),
            "length_ratio": pd.concat([lengths[a] / lengths[b], lengths[b] / lengths[a]]).max(),
        }
        rows.append(row)
    return pd.DataFrame(rows)


def _without_region(language: str) -> str:
    """`pt` for `pt-BR`, `pt_PT` and `PT`."""
    return language.strip().lower().replace("_", "-").partition("-")[0]
