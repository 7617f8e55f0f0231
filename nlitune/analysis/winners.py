"""Winners, which are chosen by dev score and never by test score."""

from collections import defaultdict

import numpy as np
import pandas as pd

from nlitune.analysis.edges import Axes, edges
from nlitune.analysis.setups import SEARCH, Setup, with_mean_scores
from nlitune.results.learning import learnt_nothing
from nlitune.results.ranking import ranked
from nlitune.specs.spec import Value

NO_DEV_SCORES = "undefined: no dev scores, and a winner is never chosen by test score"
ABLATION_MODELS = (
    *("calypso", "calypso_no_soft", "calypso_no_hard", "calypso_no_full", "calypso_no_maxpool"),
    *("ebim_weighted", "ebim", "bow"),
)


def winners(setup: Setup, within: list[str]) -> pd.DataFrame:
    """Each group's best cell, and the parameters in which it is on the grid's edge.

    The best is by the mean over seeds, unless the groups are single seeds.
    """
    counts = setup.finished.groupby(within).size().rename("n").reset_index()
    best = setup.ranked_trials
    if "seed" not in within:
        best = setup.ranked_cells
        best = best.assign(seed_mean=best["mean_accuracy"].where(best["seeds"] > 1))
    best = best.drop_duplicates(within)
    grids = searched(setup) if setup.sampler == "grid" else {}
    best = best.assign(
        edge=[
            ", ".join(f"{end} {name}" for name, end in edges(point, grids.get((*key,), {})).items())
            for *key, point in best[[*SEARCH, "exact"]].to_numpy()
        ]
    )
    table = counts.merge(best, how="left", on=within)
    return table.assign(
        study=np.where(table["stored_in"].isna(), table["study"], table["stored_in"]),
        note=table["dev_score"].isna().map({True: NO_DEV_SCORES, False: ""}),
    )


def searched(setup: Setup) -> dict[tuple[str, ...], Axes]:
    """The values that each search tried for each parameter."""
    grids: dict[tuple[str, ...], dict[str, set[Value]]] = defaultdict(lambda: defaultdict(set))
    for *key, point in setup.trials[[*SEARCH, "exact"]].to_numpy():
        for name, value in point.items():
            grids[*key][name].add(value)
    return dict(grids)


def contenders(setup: Setup, setups: list[Setup], confirmed: pd.DataFrame | None) -> pd.DataFrame:
    """Each search's winner with its mean scores over seeds, best first within each dataset.

    Models that are only ever tuned in other spaces stand here too, where the corpus and the metric
    are the same. A `confirmed` winner has the test accuracy of its new seeds, which chose nothing.
    """
    space = setup.trials["space"].iloc[0]
    alike = [other for other in setups if other.trials["space"].iloc[0] == space]
    here = {model for other in alike for model in other.trials["model"].unique()}
    corpora = setup.trials[["dataset", "corpus", "metric"]].drop_duplicates()
    guests = [
        other.ranked_cells.merge(corpora).assign(other_setup=other.name)
        for other in setups
        if other not in alike
    ]
    guests = [each[~each["model"].isin(here)] for each in guests]
    rows = with_mean_scores(pd.concat([setup.ranked_cells, *guests], ignore_index=True))
    best = ranked(rows).sort_values("dataset", kind="stable").drop_duplicates(SEARCH)
    best = best.assign(
        study=best["stored_in"],
        learnt_nothing=[learnt_nothing(row) for _, row in best.iterrows()],
        test_accuracy=best["mean_accuracy"],
        majority=best["majority_test_accuracy"],
        hypothesis_only=best["hypothesis_only_test_accuracy"],
        test_accuracy_sd=best["sd_accuracy"],
    ).set_index(["study", "point"])
    if confirmed is not None:
        scores = ["seeds", "test_accuracy", "test_accuracy_sd"]
        best.update(
            confirmed.drop_duplicates(["study", "point"]).set_index(best.index.names)[scores]
        )
    return best.reset_index()


def ablation(study_winners: pd.DataFrame) -> pd.DataFrame:
    """The CALYPSO report's figure 5: each of its models' dev winner.

    `change` is the test accuracy less that of the whole `calypso`, given only within one setup.
    """
    rows = ranked(study_winners[study_winners["model"].isin(ABLATION_MODELS)])
    alike = ["setup", "dataset", "embedding"]
    rows = rows.assign(n=rows.groupby([*alike, "model"])["n"].transform("sum"))
    rows = rows.drop_duplicates([*alike, "model"])
    whole = rows[rows["model"] == "calypso"].set_index(alike)["test_accuracy"].rename("whole")
    rows = rows.join(whole, on=alike)
    return rows.assign(
        change=(rows["test_accuracy"] - rows["whole"]).where(rows["model"] != "calypso"),
        order=rows["model"].map(ABLATION_MODELS.index),
    ).sort_values(["dataset", "order", "embedding", "setup"])
