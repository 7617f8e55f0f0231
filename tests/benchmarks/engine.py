"""The fused engine on real data. NLITUNE_CONFIG names the files.

    python -m tests.benchmarks.engine [MODE] [--models M ...] [--threads N] [--device D]
                                      [--rounds N] [--clock wall|cpu]

speed      an epoch of the thesis's grid: `nlitune.optimize` against a hand-written script
agreement  three epochs of the grid on both engines: dev losses and changes in weights
scaling    an epoch with ten times the training pairs
memory     the peak of a short study on RSNLI
cores      one run on N threads against N independent runs on one thread each
mixed      four members whose hidden sizes all differ, as under TPE, on both engines

It exits with 1 if a target is missed. `--clock cpu` suits one thread on a busy machine.
"""

import argparse
import sys
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np

from nlitune.data.encoded import EncodedSplit, TokenIds
from nlitune.training.engines import Backend
from nlitune.training.scoring import mean_loss
from tests.benchmarks.engine_timings import (
    CLOCKS,
    Setting,
    cells,
    in_fresh_processes,
    matmul_peak,
    time_baseline,
    time_nlitune,
    useful_flops,
)
from tests.comparisons import carry_on, update_error
from tests.tasks import fresh_starts

MODELS = ("concat", "simple", "dual", "cnn")
EPOCHS = 4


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
    return ratio >= (4 if task.model.name == "concat" else 3)


def agreement(setting, rounds):
    task, device = setting.task(), setting.enter()
    starts, dev = fresh_starts(task, cells()), task.data.dev
    engines = [Backend(name, device).start(task, starts) for name in ("fused", "reference")]
    gaps = []
    for epoch in (1, 2, 3):
        for engine in engines:
            engine.train(epoch, carry_on)
        found, wanted = (engine.predict(dev, carry_on) for engine in engines)
        gaps += [mean_loss(found[k], dev.labels) - mean_loss(wanted[k], dev.labels) for k in found]
    errors = [
        update_error(start.state, *(engine.state(key) for engine in engines))
        for key, start in starts.items()
    ]
    gap, error = np.abs(gaps).max(), np.max(errors)
    print(f"  largest gap in dev loss: {gap:.1e}")
    print(f"  largest relative error of a cell's change in weights: {error:.1e}")
    return gap < 1e-3 and error < 0.01


def scaling(setting, rounds):
    task, device = setting.task(), setting.enter()
    train = task.data.train

    def tenfold(sentences):
        return TokenIds(np.tile(sentences.ids, 10), np.cumsum([0, *np.tile(sentences.lengths, 10)]))

    longer = EncodedSplit(
        *map(tenfold, (train.premises, train.hypotheses)), np.tile(train.labels, 10)
    )
    points = [cell for cell in cells() if cell["learning_rate"] == cells()[-1]["learning_rate"]]
    small, large = (
        Backend("fused", device).start(each, fresh_starts(each, points))
        for each in (task, replace(task, data=replace(task.data, train=longer)))
    )
    shorts, longs = [], []
    for epoch in range(1, rounds + 1):
        # Five short epochs on each side, so that both sizes meet the same spell of the machine.
        for engine, seconds in [(small, shorts)] * 5 + [(large, longs)] + [(small, shorts)] * 5:
            seconds.append(setting.seconds(partial(engine.train, epoch, carry_on)))
    short, long = np.mean(shorts), np.mean(longs)
    print(f"  {len(points)} members: {short:.2f} s for {len(train):,} pairs")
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
    task, device = setting.task(), setting.enter()
    # The middles of the four quarters of the log range from 10 to 160.
    sizes = [round(10 * 16 ** ((quarter + 0.5) / 4)) for quarter in range(4)]
    starts = fresh_starts(task, [{"hidden_size": size} for size in sizes])
    seconds = {"reference": [], "fused": []}
    for name in list(seconds) * rounds:
        engine = Backend(name, device).start(task, starts)
        seconds[name].append(setting.seconds(partial(engine.train, 1, carry_on)))
    plain, fused = map(median, seconds.values())
    print(f"  hidden sizes {sizes}: reference {plain:.1f} s, fused {fused:.2f} s an epoch")
    print(f"  {plain / fused:.1f} times as fast")
    return fused < plain


def main():
    modes = {mode.__name__: mode for mode in (speed, agreement, scaling, memory, cores, mixed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", nargs="?", choices=modes, default="speed")
    parser.add_argument("--models", nargs="+", choices=MODELS, help="all for speed, else concat")
    parser.add_argument("--dataset", help="rsnli for memory, else assin2")
    parser.add_argument("--embedding", default="fasttext")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--clock", choices=CLOCKS, default="wall")
    options = parser.parse_args()
    if options.clock == "cpu" and (options.threads > 1 or options.mode == "cores"):
        parser.error("--clock cpu adds up the threads, so it needs --threads 1")
    dataset = options.dataset or ("rsnli" if options.mode == "memory" else "assin2")
    missed = False
    for model in options.models or (MODELS if options.mode == "speed" else MODELS[:1]):
        study = f"{dataset}-{model}-{options.embedding}"
        print(f"{study}: {options.device}, threads: {options.threads}, {options.clock} time")
        setting = Setting(study, options.threads, options.device, options.clock)
        if not modes[options.mode](setting, options.rounds):
            print("  MISSED its target")
            missed = True
        sys.stdout.flush()
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
