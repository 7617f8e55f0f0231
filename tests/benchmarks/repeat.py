"""Train recorded cells again from their settings, and compare them with studies/results.

    python -m tests.benchmarks.repeat [--engine reference] [--nudges N]

With `--nudges`, each cell trains N times, from initial weights that differ in their last bit.
It needs the recorded trials' corpora and vectors, under the configuration in $NLITUNE_CONFIG.
"""

import argparse
import tomllib

import pandas as pd
import torch

from nlitune.home import Home
from nlitune.specs.drafting import draft
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import read_name
from nlitune.training.cohort import Cohort
from nlitune.training.engines import choose_backend
from nlitune.training.progress import TrialProgress
from nlitune.training.scoring import score
from nlitune.workers.resolving import resolve
from tests.comparisons import CPU
from tests.replication import CAP, RESULTS, TRIALS

# At the highest learning rate, where rounding has the most room to grow.
RATE = 2.56e-4
CELLS = [
    (f"sick-dual-fasttext.e{CAP}", 10),
    ("assin2-concat-fasttext.e100.seed1", 20),
    (f"sick-simple-fasttext.e{CAP}", 40),
    ("assin2-cnn-fasttext.e5", 20),
    (f"assin2-cnn-fasttext.e{CAP}", 20),
]


def nudge(weights, seed):
    """Move each weight to the next float, up or down at random."""
    generator = torch.Generator().manual_seed(seed)
    for weight in weights.values():
        direction = torch.randn(weight.shape, generator=generator)
        weight.copy_(weight.nextafter(weight + direction))


def gaps(study, hidden_size, engine="fused", config=None, nudge_seed=None):
    """How far a cell, trained alone and uninterrupted, ends from its record."""
    (recorded,) = TRIALS.query(
        "study == @study and learning_rate == @RATE and hidden_size == @hidden_size"
    ).itertuples()
    curve = pd.read_csv(RESULTS / "curves.csv.xz").query(
        "study == @study and trial == @recorded.trial"
    )
    catalog = load_catalog(config)
    for name, keys in tomllib.loads((RESULTS / "settings.toml").read_text())["datasets"].items():
        catalog.datasets[name] = catalog.datasets[name].under(keys)
    local = resolve(draft(catalog, *read_name(catalog, study)), catalog, Home.locate())
    fingerprint = local.spec.data_fingerprint
    assert fingerprint == recorded.data_fingerprint, "these are not the recorded trials' files"

    cell = local.spec.config({"learning_rate": RATE, "hidden_size": hidden_size})
    data = local.data(cell)
    trial, backend = TrialProgress.fresh(0, cell, data), choose_backend(engine, CPU, cell, data)
    if nudge_seed is not None:
        nudge(trial.state.weights, nudge_seed)
    cohort = Cohort(data, backend, [trial])
    while not trial.stop_reason():
        cohort.advance(lambda: None)
    scores = score(data, backend, [trial], lambda: None)[0].scores
    again = pd.DataFrame(trial.curve.columns, curve.index)
    return {
        "dev_loss": (again["dev_loss"] - curve["dev_loss"]).abs().max(),
        "train_loss": (again["train_loss"] - curve["train_loss"]).abs().max(),
        "best_epoch": abs(trial.best["epoch"] - recorded.best_epoch),
        "test_accuracy": abs(scores["test_accuracy"] - recorded.test_accuracy),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["fused", "reference"], default="fused")
    parser.add_argument("--nudges", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.nudges) or [None]
    for study, hidden_size in CELLS:
        runs = pd.DataFrame(gaps(study, hidden_size, arguments.engine, nudge_seed=s) for s in seeds)
        found = ", ".join(f"{name} {gap:.3g}" for name, gap in runs.max().items())
        print(f"{study}, hidden size {hidden_size}: the largest gaps are {found}", flush=True)
