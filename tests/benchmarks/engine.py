"""The engines on the thesis's grid.

    python -m tests.benchmarks.engine [MODE] [--models M ...] [--threads N] [--device D]
                                      [--rounds N] [--clock wall|cpu]

speed      an epoch of the grid: `nlitune.optimize` against a hand-written script
engines    the same for the fused engine and both precisions of the triton engine; a GPU's default
studies    twelve seeds of the grid at once in one worker, against one seed
agreement  three epochs of the grid against the reference engine: dev losses and changes in weights
scaling    an epoch with ten times the training pairs
memory     the peak of a short study on RSNLI
cores      one run on N threads against N independent runs on one thread each
mixed      four trials whose hidden sizes all differ, as under TPE, against the reference engine

It exits with 1 if a target is missed. `--clock cpu` suits one thread on a busy machine.
The data is that of $NLITUNE_CONFIG, else of ../shared/data, else generated.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from nlitune.data.encoded import EncodedSplit, TokenIds
from nlitune.metrics import loss
from tests.benchmarks.engine_timings import (
    CLOCKS,
    Setting,
    cells,
    in_fresh_processes,
    matmul_peak,
    time_baseline,
    time_nlitune,
    useful_flops,
    write_stand_in,
)
from tests.comparisons import carry_on, update_error
from tests.conftest import SHARED_DATA
from tests.tasks import fresh_starts

MODELS = ("concat", "simple", "dual", "cnn")
EPOCHS = 4
# Each with its count of epochs, and how many times as fast as the script it should be.
RIVALS = [("fused", "float32", 10, 0), ("triton", "float32", 150, 80), ("triton", "tf32", 150, 120)]


def speed(setting, rounds):
    task = setting.task()
    flops, peak = useful_flops(task), matmul_peak(setting)
    baselines, ours = [], []
    for _ in range(rounds):
        baselines += in_fresh_processes(1, time_baseline, setting)
        ours += in_fresh_processes(1, time_nlitune, setting, EPOCHS)
    peak = max(peak, matmul_peak(setting))
    for name, timings in [("baseline", baselines), ("nlitune", ours)]:
        epochs = ", ".join(f"{timing.epoch:.1f}" for timing in timings)
        memory = max(timing.memory for timing in timings) / 1e9
        print(f"  {name:9} {epochs} s an epoch of the grid, peak memory {memory:.2f} GB")
    epoch = median(timing.epoch for timing in ours)
    ratio = median(timing.epoch for timing in baselines) / epoch
    print(f"  {ratio:.1f} times as fast")
    print(f"  {flops / epoch / peak:.0%} of the matrix-multiply peak of {peak / 1e9:.0f} GFLOP/s")
    whole = median(timing.whole for timing in ours)
    print(f"  {whole:.1f} s for the whole call: start-up, {EPOCHS} epochs and the final scores")
    return ratio >= (4 if task.base.model == "concat" else 3)


def engines(setting, rounds):
    setting.task()  # fills the data's cache
    script = median(in_fresh_processes(1, time_baseline, setting)[0].epoch for _ in range(rounds))
    print(f"  {'':15}{'s an epoch':>11}{'× script':>10}{'target':>8}  largest gap in dev loss")
    print(f"  {'script':15}{script:11.3f}{1:10.1f}", flush=True)
    first, is_met = None, True
    for engine, precision, epochs, target in RIVALS:
        rival = replace(setting, engine=engine, precision=precision)
        timings = [in_fresh_processes(1, time_nlitune, rival, epochs)[0] for _ in range(rounds)]
        epoch, first = median(timing.epoch for timing in timings), first or timings[0]
        gap = np.abs(np.subtract(timings[0].dev_losses, first.dev_losses)).max()
        label = f"{engine} {precision}"
        print(
            f"  {label:15}{epoch:11.3f}{script / epoch:10.1f}{target or '':8}  {gap:.1e}",
            flush=True,
        )
        is_met &= script / epoch >= target and gap < 0.01
    return is_met


def studies(setting, rounds):
    engine, _, epochs, _ = RIVALS[1]
    one, twelve = (
        in_fresh_processes(1, time_nlitune, replace(setting, engine=engine), epochs, seeds)[0].epoch
        for seeds in (1, 12)
    )
    print(f"  an epoch of one grid: {one:.3f} s alone, {twelve:.3f} s as one of twelve")
    return twelve <= one


def agreement(setting, rounds):
    task = setting.task()
    starts, dev = fresh_starts(task, cells()), task.data.dev
    rivals = setting, replace(setting, engine="reference")
    pair = [rival.backend(task).start(task.data, starts) for rival in rivals]
    gaps = []
    for epoch in (1, 2, 3):
        for engine in pair:
            engine.train(epoch, carry_on)
        found, wanted = (engine.predict(dev, carry_on) for engine in pair)
        gaps += [loss(found[k], dev.labels) - loss(wanted[k], dev.labels) for k in found]
    errors = [
        update_error(start.state, *(engine.state(key) for engine in pair))
        for key, start in starts.items()
    ]
    gap, error = np.abs(gaps).max(), np.max(errors)
    print(f"  largest gap in dev loss: {gap:.1e}")
    print(f"  largest relative error of a cell's change in weights: {error:.1e}")
    return gap < 1e-3 and error < 0.01


def scaling(setting, rounds):
    task = setting.task()
    train = task.data.train

    def tenfold(sentences):
        return TokenIds(np.tile(sentences.ids, 10), np.cumsum([0, *np.tile(sentences.lengths, 10)]))

    longer = EncodedSplit(
        *map(tenfold, (train.premises, train.hypotheses)), np.tile(train.labels, 10)
    )
    points = [cell for cell in cells() if cell["learning_rate"] == cells()[-1]["learning_rate"]]
    small, large = (
        setting.backend(each).start(each.data, fresh_starts(each, points))
        for each in (task, replace(task, data=replace(task.data, train=longer)))
    )
    shorts, longs = [], []
    for epoch in range(1, rounds + 1):
        # Five short epochs on each side, so that both sizes meet the same spell of the machine.
        for engine, seconds in [(small, shorts)] * 5 + [(large, longs)] + [(small, shorts)] * 5:
            seconds.append(setting.seconds(partial(engine.train, epoch, carry_on)))
    short, long = np.mean(shorts), np.mean(longs)
    print(f"  {len(points)} trials: {short:.2f} s for {len(train):,} pairs")
    print(f"  {long:.2f} s for {len(longer):,} pairs, {long / short:.1f} times as long")
    return long / short <= 11


def memory(setting, rounds):
    (timing,) = in_fresh_processes(1, time_nlitune, setting, 3)
    print(f"  peak memory {timing.memory / 1e9:.2f} GB, {timing.epoch:.1f} s an epoch of the grid")
    return timing.memory < 2e9


def cores(setting, rounds):
    count, shared, apart = max(2, setting.threads), [], []
    for _ in range(rounds):
        shared += in_fresh_processes(1, time_nlitune, replace(setting, threads=count), EPOCHS)
        apart += in_fresh_processes(count, time_nlitune, replace(setting, threads=1), EPOCHS)
    threaded = median(timing.epoch for timing in shared)
    separate = median(timing.epoch for timing in apart)
    share = separate / count / threaded
    print(f"  one run on {count} threads: {threaded:.1f} s an epoch")
    print(f"  {count} runs on one thread each: {separate:.1f} s an epoch")
    print(f"  the threads reach {share:.0%} of the independent runs' throughput")
    return share >= 0.85


def mixed(setting, rounds):
    task = setting.task()
    # The middles of the four quarters of the log range from 10 to 160.
    sizes = [round(10 * 16 ** ((quarter + 0.5) / 4)) for quarter in range(4)]
    starts = fresh_starts(task, [{"hidden_size": size} for size in sizes])
    seconds = {"reference": [], "auto": []}
    for name in list(seconds) * rounds:
        engine = replace(setting, engine=name).backend(task).start(task.data, starts)
        seconds[name].append(setting.seconds(partial(engine.train, 1, carry_on)))
    plain, fused = map(median, seconds.values())
    print(f"  hidden sizes {sizes}: reference {plain:.1f} s, fused {fused:.2f} s an epoch")
    print(f"  {plain / fused:.1f} times as fast")
    return fused < plain


def main(scratch):
    every = speed, engines, studies, agreement, scaling, memory, cores, mixed
    modes = {mode.__name__: mode for mode in every}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", nargs="?", choices=modes)
    parser.add_argument("--models", nargs="+", choices=MODELS, help="all for speed, else concat")
    parser.add_argument("--dataset", help="rsnli for memory, else assin2")
    parser.add_argument("--embedding", default="fasttext")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--clock", choices=CLOCKS, default="wall")
    options = parser.parse_args()
    options.mode = options.mode or ("engines" if options.device.startswith("cuda") else "speed")
    if options.clock == "cpu" and (options.threads > 1 or options.mode == "cores"):
        parser.error("--clock cpu adds up the threads, so it needs --threads 1")
    dataset = options.dataset or ("rsnli" if options.mode == "memory" else "assin2")
    embedding, missed = options.embedding, False
    if "NLITUNE_CONFIG" not in os.environ and not Path("nlitune.toml").exists():
        config = SHARED_DATA / "nlitune.toml"
        if not config.exists():
            config, dataset, embedding = write_stand_in(scratch), "generated", "noise"
        os.environ["NLITUNE_CONFIG"] = str(config)
    for model in options.models or (MODELS if options.mode == "speed" else MODELS[:1]):
        study = f"{dataset}-{model}-{embedding}"
        print(f"{study}: {options.device}, threads: {options.threads}, {options.clock} time")
        setting = Setting(study, options.threads, options.device, options.clock)
        if not modes[options.mode](setting, options.rounds):
            print("  MISSED its target")
            missed = True
        sys.stdout.flush()
    sys.exit(int(missed))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
