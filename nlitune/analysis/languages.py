"""Transfer within a language against transfer across languages."""

import pandas as pd

from nlitune.analysis.pairs import ALL
from nlitune.analysis.published import CORPORA
from nlitune.analysis.setups import Setup

LENGTH_RATIO_LIMIT = 2
"""Longer vectors act like a higher learning rate, so beyond this ratio the grids differ."""


def languages(setup: Setup, spearman: pd.DataFrame, within: pd.DataFrame) -> pd.DataFrame:
    """Each pair's ρ, with what the two datasets share and how their vectors differ."""
    if spearman.empty:
        return pd.DataFrame()
    trials = setup.trials
    stored = trials[trials["language"] != ""].groupby("dataset")["language"].first()
    language = {name: corpus.language for name, corpus in CORPORA.items()} | stored.to_dict()
    lengths = trials.groupby(["embedding", "dataset"])["mean_vector_length"].mean().unstack()
    mean_within = within.groupby(["dataset_a", "dataset_b"])["rho"].mean()
    rows = []
    for row in spearman[spearman["model"] == ALL].to_dict("records"):
        a, b = row["dataset_a"], row["dataset_b"]
        kind = "unknown"
        if a in language and b in language:
            kind = "same" if language[a] == language[b] else "cross"
        row |= {
            "language_a": language.get(a, ""),
            "language_b": language.get(b, ""),
            "languages": kind,
            "shared_content": a in CORPORA and b in CORPORA and CORPORA[a].root == CORPORA[b].root,
            "rho_within": mean_within.get((a, b)),
            "length_ratio": pd.concat([lengths[a] / lengths[b], lengths[b] / lengths[a]]).max(),
        }
        rows.append(row)
    return pd.DataFrame(rows)
