"""Peak memory of `calypso` at the paper's size, training on RSNLI.

    python -m tests.benchmarks.calypso_memory [--batches N] [--embedding NAME]

A step's memory grows with its padded size, so this trains on an epoch's largest batches, and then
scores the longest dev pairs. `--batches 0` runs the whole epoch and the whole dev split.
"""

import argparse
import resource
import sys
import time
from unittest import mock

import numpy as np
import torch

from nlitune.data.encoded import EncodedSplit, TokenIds
from nlitune.data.loading import load_data
from nlitune.home import Home
from nlitune.specs.loading import load_catalog
from nlitune.training import reference
from nlitune.training.reference import PREDICTION_BATCH, ReferenceEngine
from tests.tasks import Task, base_config, fresh_starts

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

    catalog = load_catalog()
    data = load_data(
        catalog.datasets["rsnli"], catalog.embeddings[options.embedding], Home.locate()
    )
    task = Task(
        data, base_config("calypso", "calypso", dataset="rsnli", embedding=options.embedding)
    )
    (point,) = catalog.spaces["calypso_paper"].probes()
    starts = fresh_starts(task, [point])
    engine = ReferenceEngine(data, starts, torch.device("cpu"))

    def largest_batches(epoch):
        every = sorted(task.batches(point, epoch), key=lambda rows: padded_size(data.train, rows))
        return every[-options.batches :]

    def train(epoch):
        with mock.patch.object(reference, "batches", return_value=largest_batches(epoch)):
            engine.train(epoch, lambda: None)

    start = time.process_time()
    train(1)
    # Between epochs, a trial holds its best weights and a copy of its state for the checkpoint.
    held = engine.state(0)
    dev = longest_pairs(data.dev, PREDICTION_BATCH) if options.batches else data.dev
    engine.predict(dev, lambda: None)
    train(2)

    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    batches = largest_batches(1)
    print(f"{sum(map(torch.numel, held.weights.values())):,} weights, {len(data.words):,} words")
    print(
        f"2 x {len(batches)} batches of up to {padded_size(data.train, batches[-1])} tokens a pair"
    )
    print(f"{time.process_time() - start:.0f} s of CPU, peak resident memory {peak / 1e9:.2f} GB")
    sys.exit(peak >= LIMIT)


if __name__ == "__main__":
    main()
