"""Warm starts replayed on the recorded grids: python -m tests.benchmarks.warm_start

Each dataset is left out in turn. Its grid is searched with the same model's grids on the other
datasets as sources. Nothing is trained.
"""

import numpy as np
import pandas as pd

from nlitune.analysis.replay import Grid, by_tpe
from nlitune.phrases import signed
from nlitune.search.warm_start import first_points
from nlitune.specs.loading import load_catalog
from tests.replication import LONG, MAIN, markdown

AXES = ["learning_rate", "hidden_size"]
BUDGETS = (1, 3, 5, 10)
ORDERS = 20


def searches(target, sources, generator):
    """Each strategy, with the positions in `target` of the cells that it tries."""
    cells = list(target[AXES].itertuples(index=False, name=None))
    points = first_points(sources, load_catalog().spaces["thesis"], grid=True)
    yield "warm start", [cells.index(tuple(map(point.get, AXES))) for point in points]
    yield "no-source rule", np.lexsort((target[AXES[0]], target[AXES].prod(axis=1)))[::-1]
    grid = Grid(target[AXES], [np.array([loss]) for loss in target["dev_loss"]], horizon=1)
    for _ in range(ORDERS):
        order = generator.permutation(len(target)).tolist()
        yield "random search", order
        yield "TPE", [cell for cell, _ in by_tpe(grid, order, "none", generator.integers(2**31))]


def regrets(grids):
    """A row for each replay: what the winner so far lacks of the whole grid's winner."""
    generator = np.random.default_rng(0)
    rows = []
    for (dataset, model, _), target in grids.groupby(["dataset", "model", "seed"]):
        sources = grids[(grids["model"] == model) & (grids["dataset"] != dataset)]
        loss, accuracy = target["dev_loss"].to_numpy(), target["test_accuracy"].to_numpy()
        for strategy, order in searches(target, sources, generator):
            row = {"strategy": strategy, "trials": list(order).index(loss.argmin()) + 1}
            for budget in BUDGETS:
                winner = min(order[:budget], key=loss.__getitem__)
                row[f"loss{budget}"] = loss[winner] - loss.min()
                row[f"accuracy{budget}"] = accuracy[loss.argmin()] - accuracy[winner]
            rows.append(row)
    return pd.DataFrame(rows)


def replay():
    yield "grids", "search", *(f"after {budget}" for budget in BUDGETS), "trials to the best"
    for name, grids in (("12 of 50 epochs", MAIN), ("4 of 400 epochs", LONG)):
        means = regrets(grids).groupby("strategy", sort=False).mean()
        for number, (strategy, mean) in enumerate(means.iterrows()):
            cells = (
                f"{mean[f'loss{n}']:.3f} / {signed(100 * mean[f'accuracy{n}'], 1)}" for n in BUDGETS
            )
            yield "" if number else name, strategy, *cells, f"{mean['trials']:.1f}"


if __name__ == "__main__":
    print(markdown(replay))
