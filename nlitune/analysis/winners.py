"""Winners, which are chosen by dev score and never by test score."""

import pandas as pd

from nlitune.analysis.points import numeric, varying
from nlitune.analysis.setups import CELL, Setup

NO_DEV_SCORES = "undefined: no dev scores, and a winner is never chosen by test score"
ABLATION_MODELS = (
    *("calypso", "calypso_no_soft", "calypso_no_hard", "calypso_no_full", "calypso_no_maxpool"),
    *("ebim_weighted", "ebim", "bow"),
)


def ranked(setup: Setup) -> pd.DataFrame:
    """The finished trials that have a dev score, best first."""
    return setup.finished.dropna(subset="dev_score").sort_values("dev_score", kind="stable")


def winners(setup: Setup, within: list[str]) -> pd.DataFrame:
    """The best trial of each group, and the parameters in which it is on the grid's edge."""
    counts = setup.finished.groupby(within).size().rename("n").reset_index()
    best = ranked(setup).drop_duplicates(within)
    over_seeds = setup.cells.set_index(CELL)[["seeds", "test_accuracy"]]
    best = best.join(over_seeds.rename(columns={"test_accuracy": "seed_mean"}), on=CELL)
    grids = {model: numeric(varying(rows)) for model, rows in setup.trials.groupby("model")}
    best["edge"] = [
        _edges(values, grids[model]) if setup.sampler == "grid" else ""
        for model, values in zip(best["model"], best["values"], strict=True)
    ]
    table = counts.merge(best, how="left", on=within)
    return table.assign(
        seed_mean=table["seed_mean"].where(table["seeds"] > 1),
        note=table["dev_score"].isna().map({True: NO_DEV_SCORES, False: ""}),
    )


def ablation(study_winners: pd.DataFrame) -> pd.DataFrame:
    """The CALYPSO report's figure 5: each of its models' dev winner.

    `change` is the test accuracy less that of the whole `calypso`, given only within one setup.
    """
    rows = study_winners[study_winners["model"].isin(ABLATION_MODELS)]
    alike = ["setup", "dataset", "embedding"]
    rows = rows.dropna(subset="test_accuracy").sort_values(
        ["dev_loss", "dev_accuracy"], ascending=[True, False]
    )
    rows = rows.assign(n=rows.groupby([*alike, "model"])["n"].transform("sum"))
    rows = rows.drop_duplicates([*alike, "model"])
    whole = rows[rows["model"] == "calypso"].set_index(alike)["test_accuracy"].rename("whole")
    rows = rows.join(whole, on=alike)
    return rows.assign(
        change=(rows["test_accuracy"] - rows["whole"]).where(rows["model"] != "calypso"),
        order=rows["model"].map(ABLATION_MODELS.index),
    ).sort_values(["dataset", "order", "embedding", "setup"])


def _edges(values: dict[str, object], grid: pd.DataFrame) -> str:
    edges = []
    for name, searched in grid.items():
        value = values.get(name)
        # No grid can go below a dropout or a penalty of 0.
        if value == searched.min() != 0:
            edges.append(f"lowest {name}")
        elif value == searched.max():
            edges.append(f"highest {name}")
    return ", ".join(edges)
