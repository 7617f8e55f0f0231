"""The time and size of a report on 900 and on 9,000 generated trials of 600 epochs.

    python -m tests.benchmarks.report

Each case is the whole command in a new process, from compressed CSV files to the last table.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from nlitune.spreadsheet import write_csv
from tests.analysis.simulation import SIZES, realistic

SECONDS, GROWTH, MEGABYTES = 15, 12, 15
WIDE_GRID = [
    {"learning_rate": rate, "hidden_size": size, "dropout": dropout}
    for rate in np.geomspace(1e-6, 2.56e-4, 10)
    for size in SIZES
    for dropout in (0.1, 0.2, 0.3, 0.4, 0.5)
]
CASES = {
    "900 trials: the thesis's 36 studies": {},
    "9,000 trials: 10 seeds": {"seeds": range(10)},
    "9,000 trials: 30 datasets": {"datasets": [f"corpus{number}" for number in range(30)]},
    "9,000 trials: grids of 250 cells": {"points": WIDE_GRID},
}


def measure(shape):
    """CPU seconds, wall seconds and the page's megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, results = Path(scratch), realistic(**shape)
        write_csv(results.trials, folder / "trials.csv")
        write_csv(results.curves.round(4), folder / "curves.csv.gz")
        write_csv(results.predictions, folder / "predictions.csv.gz")
        del results
        command = ["analyze", "--from-csv", folder, "--out", folder / "report"]
        cpu, wall = children_cpu(), time.perf_counter()
        subprocess.run([sys.executable, "-m", "nlitune", *command], check=True, capture_output=True)
        size = (folder / "report" / "report.html").stat().st_size
        return children_cpu() - cpu, time.perf_counter() - wall, size / 1e6


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    first, missed = None, False
    for name, shape in CASES.items():
        cpu, wall, size = measure(shape)
        met = size < MEGABYTES and cpu < (GROWTH * first if first else SECONDS)
        first, missed = first or cpu, missed or not met
        print(
            f"{name}: {cpu:.1f} s of CPU ({cpu / first:.1f} times the first), {wall:.1f} s in all, "
            f"{size:.1f} MB: {'met' if met else 'MISSED'}",
            flush=True,
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
