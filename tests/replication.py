"""The tables that the docs quote from studies/results: python -m tests.replication"""

from functools import cache
from pathlib import Path

import pandas as pd

import nlitune
from nlitune.evaluation.display import mean_and_sd, points
from nlitune.phrases import signed

RESULTS = Path(__file__).parents[1] / "studies" / "results"
TRIALS = pd.read_csv(RESULTS / "trials.csv")
FIRST_CAP, CAP, LONG_CAP = 5, 50, 400
GRIDS = TRIALS.query("sampler == 'grid'")
MAIN = GRIDS.query("max_epochs == @CAP and seed == 0")
LONG = GRIDS.query("max_epochs == @LONG_CAP")
TWO_SEEDS = GRIDS[GRIDS.groupby(["dataset", "model", "max_epochs"])["seed"].transform("any")]
FIVE_SEEDS = [RESULTS / "sick2014", RESULTS / "transformer"]
WIDE = pd.read_csv(RESULTS / "transfer" / "trials.csv")

# The thesis's tables 5.1 to 5.4 and its section 5.6.
THESIS_RANGES = {  # the mean with fastText, and over its three embeddings
    "assin2": (12.6, 7.5),
    "rsnli": (6.5, 7.2),
    "sick": (2.3, 3.0),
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
CALYPSO_TEST = {  # the report's figure 5
    "ebim": 85.2,
    "ebim_weighted": 84.4,
    "calypso": 82.0,
    "calypso_no_soft": 81.6,
    "calypso_no_hard": 81.0,
    "calypso_no_full": 80.7,
    "calypso_no_maxpool": 80.9,
}


def analysed(trials):
    return nlitune.analyze(trials, replay_seeds=0).tables


@cache
def main_tables():
    """The first seed alone, which all twelve studies have."""
    return analysed(MAIN)


@cache
def wide_tables():
    return analysed(WIDE)


def rho(value):
    return "–" if pd.isna(value) else signed(value)


def ranges():
    ours = "here", "from the majority class", "converged cells", "their range"
    yield "dataset", *ours, "thesis, fastText", "thesis, all"
    for row in main_tables()["range_summary"].itertuples():
        ranges = points(row.mean_range), points(row.useful_range)
        settled = f"{row.n_converged} of {row.n}", points(row.range_converged)
        yield f"`{row.dataset}`", *ranges, *settled, *THESIS_RANGES[row.dataset]


def correlations():
    table = main_tables()["spearman"]
    yield "model", *(table["dataset_a"] + " × " + table["dataset_b"]).unique()
    for model, theirs in THESIS_RHO.items():
        ours = table.loc[table["model"] == model, "rho"]
        both = (f"{rho(a)} ({rho(b)})" for a, b in zip(ours, theirs, strict=True))
        yield "cell means" if model == "all" else f"`{model}`", *both
    means = table.query("model == 'all'")
    rule = zip(means["rho_rule_a"], means["rho_rule_b"], strict=True)
    yield "no-source rule, with each", *(f"{rho(a)}, {rho(b)}" for a, b in rule)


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


def own_rule():
    trials = pd.read_csv(RESULTS / "patience" / "trials.csv")
    sizes = sorted(set(trials["hidden_size"]))
    yield "learning rate", *(f"hidden size {size}" if size == sizes[0] else size for size in sizes)
    for rate, cells in trials.sort_values("hidden_size").groupby("learning_rate"):
        shown = (
            (f"{points(cell.test_accuracy)} ({cell.best_epoch})", cell.stop_reason == "patience")
            for cell in cells.itertuples()
        )
        yield rate, *(f"**{text}**" if has_ended else text for text, has_ended in shown)


def by_cap():
    rhos = "ρ", "95% interval", "the rule's ρ", "ρ, converged"
    yield "cap", "converged", *rhos, "range from the majority class", "seed SD"
    for cap, trials in TWO_SEEDS.groupby("max_epochs"):
        tables = analysed(trials)
        pair = tables["spearman"].iloc[-1]
        yield (
            cap,
            f"{1 - pair.unconverged:.0%}",
            rho(pair.rho),
            f"{rho(pair.rho_low)} to {rho(pair.rho_high)}",
            f"{rho(pair.rho_rule_a)}, {rho(pair.rho_rule_b)}",
            f"{rho(pair.rho_converged)} ({pair.n_converged:.0f})",
            ", ".join(map(points, tables["ranges"]["useful_range"])),
            ", ".join(map(points, tables["seed_noise"]["median_sd"])),
        )


def converged():
    """Only the cells that had converged under both seeds."""
    settled = LONG[LONG.groupby(["dataset", "cell"])["converged"].transform("all")]
    yield "dataset", "cells", "range", "seed noise"
    for row in analysed(settled)["seed_noise"].itertuples():
        yield f"`{row.dataset}`", row.n, points(row.range), points(row.noise_range)


def regret():
    yield "studies", "another dataset's winner", "the no-source rule's cell", "a random cell"
    for name, tables in (("12 of 50 epochs", main_tables()), ("`concat`, 400", analysed(LONG))):
        means = tables["regret"][["regret", "rule_regret", "random_regret"]].mean()
        yield name, *(signed(100 * mean) for mean in means)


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
    spent = GRIDS.query("seed == 0").pivot_table(
        "seconds", ["max_epochs", "dataset"], "model", "sum"
    )
    pace = (spent.loc[CAP] - spent.loc[FIRST_CAP]) / (CAP - FIRST_CAP)
    yield "dataset", *(f"`{model}`" for model in pace), "core-hours"
    for dataset, row in pace.iterrows():
        yield f"`{dataset}`", *(f"{seconds:.0f} s" for seconds in row), _hours(row.sum())
    yield "all", *(f"{seconds:.0f} s" for seconds in pace.sum()), _hours(pace.sum().sum())


def _hours(seconds):
    """For three embeddings, and the 501 epochs that the thesis's rule takes at the least."""
    return f"{3 * 501 * seconds / 3600:.0f}"


def five_seeds():
    entries = nlitune.compare(from_csv=FIVE_SEEDS).entries.query("dataset == 'sick2014'")
    yield "model", "input", "accuracy", "macro F1", "trained weights"
    for row in entries.query("seeds == 5").sort_values("test_accuracy").itertuples():
        accuracy = mean_and_sd(row.test_accuracy, row.test_accuracy_sd)
        f1 = mean_and_sd(row.test_f1, row.test_f1_sd)
        yield f"`{row.model}`", f"`{row.embedding}`", accuracy, f1, f"{row.weights:,.0f}"


def ablations():
    trials = pd.read_csv(FIVE_SEEDS[0] / "trials.csv").query("space == 'ebim_winner'")
    yield "model", "epoch", "dev loss", "dev", "test", "paper, on SNLI's test set"
    for row in trials.set_index("model").loc[list(CALYPSO_TEST)].itertuples():
        scores = f"{row.dev_loss:.3f}", points(row.dev_accuracy), points(row.test_accuracy)
        yield (
            f"`{row.Index}`",
            f"{row.best_epoch} of {row.epochs}",
            *scores,
            CALYPSO_TEST[row.Index],
        )


def fine_tuned():
    trials = pd.read_csv(RESULTS / "transformer" / "trials.csv").query("confirms.isna()")
    trials = trials.fillna({"batch_size": 32})  # the protocol's
    settings = "learning rate", "batch size", "layers that train"
    yield "dataset", "encoder", *settings, "epoch", "dev loss", "dev", "test"
    for row in trials.sort_values(["dataset", "embedding", "dev_loss"]).itertuples():
        yield (
            f"`{row.dataset}`",
            f"`{row.embedding}`",
            f"{row.learning_rate:.0e}".replace("-0", "-"),
            f"{row.batch_size:.0f}",
            "all" if pd.isna(row.trained_layers) else f"the top {row.trained_layers:.0f}",
            f"{row.best_epoch:.2f}",
            f"{row.dev_loss:.3f}",
            points(row.dev_accuracy),
            points(row.test_accuracy),
        )


def wide_grid():
    """Each cell's mean over its seeds, with the winner by dev loss in bold."""
    cells = WIDE.groupby(["dataset", "batch_size", "learning_rate"])
    means = cells[["dev_loss", "test_accuracy"]].mean()
    best = set(means.groupby("dataset")["dev_loss"].idxmin())
    rates = sorted(set(WIDE["learning_rate"]))
    yield "dataset", "batch size", f"learning rate {rates[0]}", *rates[1:]
    for (dataset, size), row in means.groupby(level=["dataset", "batch_size"]):
        shown = ((points(value), cell in best) for cell, value in row["test_accuracy"].items())
        yield f"`{dataset}`", size, *(f"**{text}**" if wins else text for text, wins in shown)


def wide_regret():
    tables = wide_tables()
    regrets, noise = tables["regret"].groupby("target"), tables["seed_noise"].set_index("dataset")
    usual = WIDE.query("learning_rate == 1e-4 and batch_size == 32").groupby("dataset")
    others = "another dataset's winner", "the no-source rule", "1e-4, batch 32", "a random cell"
    yield "dataset", "its winner", "seed SD", *others
    for dataset, rows in regrets:
        own, *losses = rows[["own_accuracy", "regret", "rule_regret", "random_regret"]].mean()
        losses.insert(2, own - usual["test_accuracy"].mean()[dataset])
        spread = points(noise["median_sd"][dataset])
        yield f"`{dataset}`", points(own), spread, *(signed(100 * loss) for loss in losses)


def wide_correlations():
    tables = wide_tables()
    seeds = tables["seed_noise"].set_index("dataset")["rho_seeds"]
    yield "datasets", "ρ", "95% interval", "between each one's seeds", "the rule's ρ with each"
    for row in tables["spearman"].query("model == 'all'").itertuples():
        yield (
            f"`{row.dataset_a}` × `{row.dataset_b}`",
            rho(row.rho),
            f"{rho(row.rho_low)} to {rho(row.rho_high)}",
            f"{rho(seeds[row.dataset_a])}, {rho(seeds[row.dataset_b])}",
            f"{rho(row.rho_rule_a)}, {rho(row.rho_rule_b)}",
        )


def markdown(table):
    heading, *rows = table()
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


TABLES = [ranges, correlations, regret, winners, own_rule, by_cap, converged, search, cost]
TABLES += [wide_grid, wide_correlations, wide_regret]

if __name__ == "__main__":
    print(*map(markdown, [*TABLES, five_seeds, ablations, fine_tuned]), sep="\n\n")
