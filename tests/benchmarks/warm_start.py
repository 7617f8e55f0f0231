"""What a warm start gains, with no training: python -m tests.benchmarks.warm_start

The replay leaves out each recorded dataset in turn, and takes the same model's grids on the others
as sources. The simulation searches a generated loss with the workers' own TPE.
"""

import numpy as np
import pandas as pd

from nlitune.analysis.replay import Grid, by_tpe
from nlitune.phrases import signed
from nlitune.search.distributions import distributions_of
from nlitune.search.history import Observation
from nlitune.search.samplers import draw
from nlitune.search.warm_start import first_points
from nlitune.specs.drafting import draft
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import Choices
from tests.replication import LONG, MAIN, markdown

AXES = ["learning_rate", "hidden_size"]
BUDGETS = (1, 3, 5, 10)
ORDERS = 20
MOST_TRIALS = 60


def searches(target, sources, generator):
    """Each strategy, with the positions in `target` of the cells that it tries."""
    cells = list(target[AXES].itertuples(index=False, name=None))
    sources = sources.assign(dev_score=sources["dev_loss"])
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


def bowl(point, centre):
    """The squared distance, where the thesis's grid is a unit square on log scales."""
    place = np.log([point[AXES[0]] / 1e-6, point[AXES[1]] / 10]) / np.log([256, 16])
    return float(((place - centre) ** 2).sum())


def trials_needed(seed, sign):
    """How soon TPE comes within 0.15 of a best point that lies somewhere inside the square.

    The source is a grid whose best point is a little way off, and whose losses have another scale.
    With a `sign` of -1 they are reversed, and with 0 there is no source.
    """
    generator = np.random.default_rng(seed)
    centre = generator.uniform(0.15, 0.85, 2)
    spec = draft(load_catalog(), "sick-concat-glove", Choices(sampler="tpe", seed=seed))
    source = MAIN[MAIN["study"] == MAIN["study"].iloc[0]]
    nearby = centre + generator.normal(0, 0.07, 2)
    losses = [sign * 40 * bowl(cell, nearby) for cell in source[AXES].to_dict("records")]
    first = first_points(source.assign(dev_score=losses), spec.space, grid=False) if sign else []
    distributions, history = distributions_of(spec.space, on_grid=False), []
    for cell in range(MOST_TRIALS):
        fixed = first[cell] if cell < len(first) else None
        point = draw(spec, distributions, cell, history, fixed).parameters
        history.append(Observation(cell, point, "COMPLETE", bowl(point, centre), 1))
        if history[-1].value < 0.15**2:
            break
    return len(history)


def simulation(runs=100):
    yield "source", "mean trials", "most trials"
    for name, sign in (("none", 0), ("helpful", 1), ("reversed", -1)):
        needed = [trials_needed(seed, sign) for seed in range(runs)]
        yield name, round(np.mean(needed), 1), max(needed)


if __name__ == "__main__":
    print(markdown(replay), markdown(simulation), sep="\n\n")
