"""Two datasets' cells, matched by model, embedding and parameters."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nlitune.analysis.correlation import Correlation, adjusted_means, spearman
from nlitune.analysis.curves import Floats
from nlitune.analysis.setups import Setup

ALL = "all"
"""In a `model` column: the means over every model and embedding."""


@dataclass(frozen=True, eq=False)
class MatchedCells:
    """The matched rows that one statistic covers."""

    model: str
    rows: pd.DataFrame
    pooled: bool = False  # whether each point's scores are averaged over the studies first

    def scores(self, column: str) -> tuple[Floats, Floats]:
        """A column of `Setup.cells` on each of the two datasets."""
        return self.rows[f"{column}_a"].to_numpy(float), self.rows[f"{column}_b"].to_numpy(float)

    def correlate(self, a: Floats, b: Floats) -> Correlation:
        """Spearman's ρ of two scores for each row, leaving out the rows that lack either."""
        known = np.isfinite(a) & np.isfinite(b)
        if self.pooled and known.any():
            codes = [self.rows[name].to_numpy()[known] for name in ("point_code", "study_code")]
            a, b = (adjusted_means(codes[0], codes[1], scores[known]) for scores in (a, b))
        return spearman(a, b)


@dataclass(frozen=True, eq=False)
class DatasetPair:
    """Every cell of the studies that two datasets share; `_a` and `_b` end the score columns.

    `row_a` and `row_b` are positions in `Setup.cells`, or -1 where a cell was never started.
    """

    dataset_a: str
    dataset_b: str
    rows: pd.DataFrame

    @property
    def names(self) -> dict[str, str]:
        return {"dataset_a": self.dataset_a, "dataset_b": self.dataset_b}

    def by_model(self) -> list[MatchedCells]:
        return [MatchedCells(model, rows) for model, rows in self.rows.groupby("model")]

    def scopes(self) -> list[MatchedCells]:
        """The rows of the thesis's table 5.4, then the cell means."""
        return [*self.by_model(), MatchedCells(ALL, self.rows, pooled=True)]

    def by_study(self) -> Iterator[tuple[str, MatchedCells]]:
        """Each model × embedding, with the embedding's name."""
        for (model, embedding), rows in self.rows.groupby(["model", "embedding"]):
            yield embedding, MatchedCells(model, rows)


def match_datasets(setup: Setup) -> list[DatasetPair]:
    """Each pair of datasets that ran at least one model × embedding in common."""
    cells = setup.cells.drop(columns="values").reset_index(names="row")
    cells["study_code"] = cells.groupby(["model", "embedding"]).ngroup()
    cells["point_code"] = cells.groupby("point").ngroup()
    keys = ["model", "embedding", "point", "study_code", "point_code"]
    pairs = []
    for (name_a, a), (name_b, b) in itertools.combinations(cells.groupby("dataset"), 2):
        rows = a.merge(b, how="outer", on=keys, suffixes=("_a", "_b"))
        shared = rows["study_code"].isin(set(a["study_code"]) & set(b["study_code"]))
        if shared.any():
            rows = rows[shared].fillna({"row_a": -1, "row_b": -1})
            pairs.append(DatasetPair(name_a, name_b, rows.astype({"row_a": int, "row_b": int})))
    return pairs
