"""The tables of docs/replication.md, from studies/results: python -m tests.replication"""

from functools import cache
from pathlib import Path

import pandas as pd

import nlitune
from nlitune.phrases import signed

RESULTS = Path(__file__).parents[1] / "studies" / "results"
TRIALS = pd.read_csv(RESULTS / "trials.csv")
EARLIER_CAPS, CAP, LONG_CAP = (5, 30), 50, 400
GRIDS = TRIALS.query("sampler == 'grid'")
MAIN = GRIDS.query("max_epochs == @CAP and seed == 0")
LONG = GRIDS.query("max_epochs == @LONG_CAP")
TWO_SEEDS = GRIDS[GRIDS.groupby(["dataset", "model", "max_epochs"])["seed"].transform("any")]

# The thesis's tables 5.1 to 5.4 and its section 5.6.
THESIS_RANGES = {  # mean and largest: with fastText, and over its three embeddings
    "assin2": ("12.6 / 15.4", "7.5 / 15.4"),
    "rsnli": ("6.5 / 15.1", "7.2 / 17.5"),
    "sick": ("2.3 / 2.5", "3.0 / 4.7"),
}
THESIS_RHO = {  # assin2 × rsnli, assin2 × sick, rsnli × sick
    "cnn": (-0.179, 0.011, -0.097),
    "concat": (-0.614, 0.471, -0.274),
    "dual": (-0.184, -0.084, 0.137),
    "simple": (0.229, 0.002, 0.568),
    "all": (0.643, 0.744, 0.520),
}
THESIS_WINNERS = {
    "assin2": "`concat`, fastText, 0.000256, 20: 86.2",
    "rsnli": "`concat`, word2vec, 6.4e-05, 160: 59.5",
    "sick": "`concat`, fastText, 0.000256, 40: 62.5",
}


def analysed(trials):
    return nlitune.analyze(trials, replay_seeds=0).tables


@cache
def at_cap(cap):
    """The first seed alone, which all twelve studies have."""
    return analysed(GRIDS.query("max_epochs == @cap and seed == 0"))


def points(fraction):
    return "–" if pd.isna(fraction) else signed(100 * fraction, 1)


def rho(value):
    return "–" if pd.isna(value) else signed(value)


def ranges():
    yield "dataset", "here", "cells converged", "among those", "thesis, fastText", "thesis, all"
    for row in at_cap(CAP)["range_summary"].itertuples():
        here = f"{points(row.mean_range)} / {points(row.largest_range)}"
        settled = f"{row.n_converged} of {row.n}", points(row.range_converged)
        yield f"`{row.dataset}`", here, *settled, *THESIS_RANGES[row.dataset]


def correlations():
    table = at_cap(CAP)["spearman"]
    yield "model", *(table["dataset_a"] + " × " + table["dataset_b"]).unique()
    for model, theirs in THESIS_RHO.items():
        ours = table.loc[table["model"] == model, "rho"]
        both = (f"{rho(a)} ({rho(b)})" for a, b in zip(ours, theirs, strict=True))
        yield "cell means" if model == "all" else f"`{model}`", *both
    for cap in reversed(EARLIER_CAPS):
        means = at_cap(cap)["spearman"].query("model == 'all'")
        yield f"cell means at {cap} epochs", *map(rho, means["rho"])


def winners():
    yield "dataset", "here", "converged", "majority class", "hypothesis only", "thesis"
    for row in MAIN.loc[MAIN.groupby("dataset")["dev_loss"].idxmin()].itertuples():
        yield (
            f"`{row.dataset}`",
            f"`{row.model}`, {row.learning_rate}, {row.hidden_size}: {points(row.test_accuracy)}",
            "yes" if row.converged else "no",
            points(row.majority_test_accuracy),
            points(row.hypothesis_only_test_accuracy),
            THESIS_WINNERS[row.dataset],
        )


def models():
    best = MAIN.loc[MAIN.groupby(["dataset", "model"])["dev_loss"].idxmin()]
    yield "dataset", *(f"`{model}`" for model in best["model"].unique())
    for dataset, rows in best.groupby("dataset"):
        scores = (f"{row.dev_loss:.3f}, {points(row.test_accuracy)}" for row in rows.itertuples())
        yield f"`{dataset}`", *scores


def by_cap():
    rhos = "ρ", "95% interval", "ρ, converged", "single seeds", "ceiling"
    yield "cap", "converged", *rhos, "ranges", "seed noise"
    for cap in sorted(TWO_SEEDS["max_epochs"].unique()):
        tables = analysed(TWO_SEEDS[TWO_SEEDS["max_epochs"] == cap])
        pair, ceiling = tables["spearman"].iloc[0], tables["ceilings"].iloc[0]
        yield (
            cap,
            f"{1 - pair.unconverged:.0%}",
            rho(pair.rho),
            f"{rho(pair.rho_low)} to {rho(pair.rho_high)}",
            f"{rho(pair.rho_converged)} ({pair.n_converged:.0f})",
            rho(ceiling.rho_single),
            rho(ceiling.ceiling),
            ", ".join(map(points, tables["seed_noise"]["range"])),
            ", ".join(map(points, tables["seed_noise"]["noise_range"])),
        )


def converged():
    """Only the cells that had converged under both seeds."""
    settled = LONG[LONG.groupby(["dataset", "cell"])["converged"].transform("all")]
    yield "dataset", "cells", "range", "seed noise", "lowest learning rate"
    for row in analysed(settled)["seed_noise"].itertuples():
        lowest = settled.loc[settled["dataset"] == row.dataset, "learning_rate"].min()
        yield f"`{row.dataset}`", row.n, points(row.range), points(row.noise_range), lowest


def regret():
    yield "winner of", "used on", "its cost", "a random cell's"
    for row in analysed(LONG)["regret"].itertuples():
        yield f"`{row.source}`", f"`{row.target}`", points(row.regret), points(row.random_regret)


def search():
    yield "cap", "search", "trials pruned", "epochs", "dev loss", "test accuracy"
    for cap in sorted(TRIALS.query("sampler == 'tpe'")["max_epochs"].unique()):
        tables = analysed(TRIALS.query("max_epochs == @cap and seed == 0"))
        (row,) = tables["searches"].itertuples()
        grid = row.grid_epochs, f"{row.grid_dev_loss:.3f}", points(row.grid_test_accuracy)
        tpe = row.epochs, f"{row.dev_loss:.3f}", points(row.test_accuracy)
        yield cap, "grid", 0, *grid
        yield cap, "TPE, median", row.pruned, *tpe


def cost():
    """A trial's `seconds` includes its earlier caps. The first ran on a far busier machine."""
    first = EARLIER_CAPS[0]
    spent = GRIDS.query("seed == 0").pivot_table(
        "seconds", ["max_epochs", "dataset"], "model", "sum"
    )
    pace = (spent.loc[CAP] - spent.loc[first]) / (CAP - first)
    yield "dataset", *(f"`{model}`" for model in pace), "core-hours"
    for dataset, row in pace.iterrows():
        yield f"`{dataset}`", *(f"{seconds:.0f} s" for seconds in row), _hours(row.sum())
    yield "all", *(f"{seconds:.0f} s" for seconds in pace.sum()), _hours(pace.sum().sum())


def _hours(seconds):
    """For three embeddings, and the 501 epochs that the thesis's rule takes at the least."""
    return f"{3 * 501 * seconds / 3600:.0f}"


def markdown(table):
    heading, *rows = table()
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


TABLES = [ranges, correlations, winners, models, by_cap, converged, regret, search, cost]

if __name__ == "__main__":
    print(*map(markdown, TABLES), sep="\n\n")
