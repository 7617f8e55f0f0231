"""The single measurements that tests/benchmarks/engine.py puts side by side."""

import itertools
import multiprocessing
import os
import re
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import nlitune
from nlitune.data.loading import load_data
from nlitune.home import Home
from nlitune.models.classes import model_class
from nlitune.models.lstm import CHANNELS, KERNEL
from nlitune.specs.loading import load_catalog
from nlitune.training.cohort import Cohort
from nlitune.training.engines import choose_backend, choose_device, use_threads
from nlitune.training.fused.architectures import ARCHITECTURES
from nlitune.workers.worker import Assignment
from tests.benchmarks.engine_baseline import Script
from tests.tasks import Task, base_config

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}

STAND_IN = """
[datasets.generated]
language = "en"
train = "train.csv"
dev = "dev.csv"
test = "test.csv"

[embeddings.noise]
en = "random.vec"
"""


@dataclass(frozen=True)
class Setting:
    study: str
    threads: int
    device: str
    clock: str
    engine: str = "auto"
    precision: str = "float32"

    def task(self):
        catalog = load_catalog()
        dataset, model, embedding = self.study.split("-")
        data = load_data(catalog.datasets[dataset], catalog.embeddings[embedding], Home.locate())
        return Task(data, base_config(model, dataset=dataset, embedding=embedding))

    def enter(self):
        """Take the threads, and return the device."""
        use_threads(self.threads)
        return choose_device(self.device)

    def backend(self, task):
        return choose_backend(self.engine, self.enter(), task.config(cells()[0]), task.data)

    def seconds(self, work):
        started = CLOCKS[self.clock]()
        work()
        return CLOCKS[self.clock]() - started


@dataclass(frozen=True)
class Timing:
    epoch: float  # seconds
    whole: float  # seconds, start and finish included
    memory: float  # the process's peak, in bytes
    dev_losses: tuple[float, ...] = ()  # each cell's, after two epochs


def grid():
    return load_catalog().spaces["thesis"].grid()


def cells():
    axes = grid()
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def in_fresh_processes(count, measure, *arguments):
    """Run a measurement in `count` processes at once, so that each has its own peak memory."""
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(measure, *arguments) for _ in range(count)]
        return [future.result() for future in futures]


def peak_memory():
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, `getrusage` would include the peak of the parent process.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def time_baseline(setting):
    seconds = setting.seconds(Script(setting.task(), grid(), setting.enter()).run)
    return Timing(seconds, seconds, peak_memory())


def time_nlitune(setting, epochs, seeds=1):
    """`nlitune.optimize` on a new database.

    The clock runs from the first end of a first epoch to the last end of a last one. So it holds
    the dev evaluations, the database, any checkpoints, and the scoring of cells that end early.
    """
    ends, dev_losses, advance = [], {}, Cohort.advance

    def watched(cohort, poll):
        advance(cohort, poll)
        ends.append(CLOCKS[setting.clock]())
        for trial in (
            trial for trial in cohort.trials if (trial.epochs, trial.config.seed) == (2, 0)
        ):
            dev_losses[trial.key] = trial.curve["dev_loss"][-1]

    def run(epochs, seeds, tag):
        trials = nlitune.optimize(
            setting.study,
            max_epochs=epochs,
            seeds=seeds,
            tag=tag,
            engine=setting.engine,
            precision=setting.precision,
            threads=setting.threads,
            device=setting.device,
            storage=f"sqlite:///{home}/benchmark.db",
        ).trials
        if set(trials["epochs"]) != {epochs} or set(trials["precision"]) != {setting.precision}:
            raise RuntimeError(f"{setting.study} did not run to its end in {setting.precision}.")
        if setting.engine != "auto" and set(trials["engine"]) != {setting.engine}:
            raise RuntimeError(f"{setting.study} did not stay on the {setting.engine} engine.")

    with tempfile.TemporaryDirectory() as home:
        # The checkpoints are thrown away with the database, but the encoded data is not.
        usual = Home.locate()
        for name, folder in [("cache", usual.cache), ("downloads", usual.downloads)]:
            if folder.is_dir():
                Path(home, name).symlink_to(folder)
        here = mock.patch.object(Assignment, "needs_own_process", False)  # where the clock is
        with mock.patch.dict(os.environ, NLITUNE_HOME=home), here:
            if setting.engine == "triton":
                run(1, 1, "compiling")
            with mock.patch.object(Cohort, "advance", watched):
                whole = setting.seconds(lambda: run(epochs, seeds, None))
    epoch = (ends[-1] - ends[0]) / (epochs - 1) / seeds
    return Timing(epoch, whole, peak_memory(), tuple(map(dev_losses.get, sorted(dev_losses))))


def write_stand_in(folder, pairs=(6500, 500, 2448), width=300, toml=""):
    """Random pairs and vectors of about ASSIN 2's size. Returns the TOML file."""
    generator = np.random.default_rng(0)
    words = ["".join(letters) for letters in itertools.product("abcdefghijklm", repeat=3)]

    def sentence():
        return " ".join(generator.choice(words, 4 + generator.poisson(5)))

    for split, size in zip(("train", "dev", "test"), pairs, strict=True):
        rows = [f"{sentence()},{sentence()},{generator.choice(['yes', 'no'])}" for _ in range(size)]
        Path(folder, f"{split}.csv").write_text("\n".join(["premise,hypothesis,label", *rows]))
    vectors = generator.normal(0, 0.1, (len(words), width)).round(4).astype(str)
    lines = [" ".join([word, *vector]) for word, vector in zip(words, vectors, strict=True)]
    Path(folder, "random.vec").write_text("\n".join(lines))
    config = Path(folder, "nlitune.toml")
    config.write_text(STAND_IN + toml)
    return config


def matmul_peak(setting):
    """The best rate of a large float32 product through NumPy or torch, in FLOP/s."""
    device, size = setting.enter(), 1536
    on_host = np.ones((size, size), np.float32)
    on_device = torch.from_numpy(on_host).to(device)
    products = [lambda: on_host @ on_host, lambda: (on_device @ on_device)[0, 0].item()]
    return 2 * size**3 / min(setting.seconds(product) for product in products * 8)


def useful_flops(task):
    """The products in an epoch of the grid, with no padding and no word or prefix done twice."""
    from nlitune.training.fused.cpu.prefix_tree import plan_batch

    architecture, data = ARCHITECTURES[model_class(task.base)], task.data
    words = nodes = recurring = 0
    for rows in task.batches({}, 1):
        batch = plan_batch(architecture, data.train, rows, data.vectors)
        words += sum(table.shape[1] for table in batch.vectors)
        nodes += batch.nodes - 1
        recurring += sum(np.count_nonzero(tree.parents) for tree in batch.trees)
    total, width = 0, data.vectors.shape[1]
    for size in (cell["hidden_size"] for cell in cells()):
        # A product is done forward and for its weights' gradient, and once more if its input
        # needs a gradient too.
        total += 3 * recurring * size * 4 * size
        if architecture.convolves:
            total += 2 * words * width * KERNEL * CHANNELS + 3 * nodes * CHANNELS * 4 * size
        else:
            total += 2 * words * width * 4 * size
    return 2 * total
