"""Peak memory of `calypso` at the paper's size, training on RSNLI.

    python -m tests.benchmarks.calypso_memory [--batches N] [--embedding NAME]

A step's memory grows with its padded size, so this trains on an epoch's largest batches, and then
scores the longest dev pairs. `--batches 0` runs the whole epoch and the whole dev split.
"""

import argparse
import resource
import sys
import time

import numpy as np
import torch

from nlitune.data.encoded import EncodedSplit, TokenIds
from nlitune.data.loading import load_data
from nlitune.home import Home
from nlitune.specs.loading import load_catalog
from nlitune.training.engine import State, TrialStart
from nlitune.training.reference import PREDICTION_BATCH, ReferenceEngine
from nlitune.training.task import Task

LIMIT = 3e9


def padded_size(split, rows):
    return split.premises.lengths[rows].max() + split.hypotheses.lengths[rows].max()


def longest_pairs(split, count):
    rows = np.argsort(split.premises.lengths + split.hypotheses.lengths)[-count:]
    sides = [
        TokenIds.from_lists([side.ids[side.offsets[row] : side.offsets[row + 1]] for row in rows])
        for side in (split.premises, split.hypotheses)
    ]
    return EncodedSplit(*sides, split.labels[rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=3)
    parser.add_argument("--embedding", default="fasttext")
    options = parser.parse_args()

    class LargestBatches(Task):
        def batches(self, parameters, epoch):
            every = super().batches(parameters, epoch)
            every.sort(key=lambda rows: padded_size(self.data.train, rows))
            return every[-options.batches :]

    catalog = load_catalog()
    data = load_data(
        catalog.datasets["rsnli"], catalog.embeddings[options.embedding], Home.locate()
    )
    model, protocol = catalog.models["calypso"], catalog.protocols["calypso"]
    task = LargestBatches(data, "rsnli", options.embedding, model, protocol, seed=0)
    (point,) = catalog.spaces["calypso_paper"].probes()
    weights = task.build(point).state_dict()
    engine = ReferenceEngine(task, {0: TrialStart(point, State(weights))}, torch.device("cpu"))

    start = time.process_time()
    engine.train(1, lambda: None)
    # Between epochs, a trial holds its best weights and a copy of its state for the checkpoint.
    held = engine.state(0)
    dev = longest_pairs(data.dev, PREDICTION_BATCH) if options.batches else data.dev
    engine.predict(dev, lambda: None)
    engine.train(2, lambda: None)

    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    batches = task.batches(point, 1)
    print(f"{sum(map(torch.numel, held.weights.values())):,} weights, {len(data.words):,} words")
    print(
        f"2 x {len(batches)} batches of up to {padded_size(data.train, batches[-1])} tokens a pair"
    )
    print(f"{time.process_time() - start:.0f} s of CPU, peak resident memory {peak / 1e9:.2f} GB")
    sys.exit(peak >= LIMIT)


if __name__ == "__main__":
    main()
