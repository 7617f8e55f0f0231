"""Whether `tune` would gain by averaging its best trials' weights, or by racing its trials.

    python -m tests.benchmarks.strategy HOME [HOME ...]

It reads the finished searches of transformers in these homes, and scores only dev pairs. In a race,
a trial stops halfway through its schedule if the leader was better when it was halfway.
"""

import argparse
import itertools
from collections import Counter
from contextlib import closing
from pathlib import Path

import torch

from nlitune.home import Home
from nlitune.metrics import accuracy, loss, scaled
from nlitune.results.loading import load_results
from nlitune.results.ranking import standing
from nlitune.results.watching import read_status
from nlitune.serving.exporting import weights_of
from nlitune.specs.loading import load_catalog
from nlitune.storage.connecting import open_database
from nlitune.training.networks import build_network
from nlitune.training.reference import predict_pairs
from nlitune.tuning.choosing import best_temperature
from nlitune.workers.resolving import locate


def averaged(rows, home):
    """The dev scores of the trials' mean weights. A layer that one left frozen counts as it was."""
    deepest = max(rows, key=lambda row: row.config.arguments["trained_layers"])
    spec = deepest.study.spec.at(deepest.parameters)
    data = locate(spec, load_catalog(), home, heed_toml=False).data(deepest.config)
    network = build_network(deepest.config, data)
    start = network.state_dict()
    states = [start | weights_of(row, home) for row in rows]
    network.load_state_dict({k: torch.stack([s[k] for s in states]).mean(0) for k in start})
    outputs, gold = predict_pairs(network, data.dev.pairs), data.dev.labels
    calibrated = scaled(outputs, best_temperature(outputs, gold))
    return f"{accuracy(outputs, gold):.1%}, {loss(calibrated, gold):.3f}"


def races(curves, metric):
    """For each leader and challenger: whether that one is ahead halfway, and whether it wins."""
    costs = [metric.sign * curve[metric.column] for _, curve in curves.groupby("trial")]
    for leader, challenger in itertools.permutations(costs, 2):
        halfway = [each.iloc[: len(each) // 2].min() for each in (leader, challenger)]
        yield halfway[1] <= halfway[0], challenger.min() < leader.min()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("homes", nargs="+", type=Path)
    outcomes = Counter()
    for root in parser.parse_args().homes:
        home, storage = Home.locate(root), f"sqlite:///{root / 'studies.db'}"
        with closing(open_database(storage)) as database:
            studies = read_status(database).studies
        for study in studies:
            rows = sorted((row for row in study.cells if row.cell.has_score), key=standing)
            if len(rows) < 2:
                continue
            name, alike = (
                rows[0].study.name,
                [r for r in rows[:3] if r.embedding == rows[0].embedding],
            )
            scores = (
                f"the best {n}: {averaged(alike[:n], home)}" for n in range(1, len(alike) + 1)
            )
            print(name, "(dev accuracy, calibrated loss)", *scores, sep="\n  ", flush=True)
            outcomes.update(races(load_results(name, storage=storage).curves, study.metric))
    for wins, title in ((True, "winners"), (False, "losers")):
        stopped = outcomes[False, wins]
        print(f"A race stops {stopped} of {stopped + outcomes[True, wins]} {title}.")


if __name__ == "__main__":
    main()
