"""`nlitune tune` beside AutoGluon and an Optuna and Trainer script, at equal time and cores.

    python -m tests.benchmarks.tune --rte FOLDER --autogluon ENV/bin/python [--seeds 0 1 2]

Each run is a process of its own, with an empty home, on the same split files and on the cores that
this command has: `taskset` chooses them. It adds a row to --results, and a run that is there
already is skipped. The encoders must have been downloaded.

AutoGluon needs an environment of its own. Beside torch's CPU build, empty the file
`torchvision/_meta_registrations.py` there.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from sklearn.metrics import accuracy_score, f1_score

from nlitune.data.given import dataset_from
from nlitune.data.splits import read_splits
from nlitune.home import Home
from nlitune.specs.loading import load_catalog

SECONDS = {"sick": 600, "sick300": 180, "rte": 600, "assin2": 1800}
TOOLS = ("nlitune", "trainer", "autogluon")
COLUMNS = "case,cores,budget,tool,encoder,seed,seconds,accuracy,macro_f1"


def frames_of(case, rte):
    catalog = load_catalog()
    data = {"sick": "sick2014", "sick300": "sick2014", "rte": rte}.get(case, case)
    parts = read_splits(dataset_from(data, catalog), Home.locate()).parts
    frames = {
        name: pd.DataFrame([p[:3] for p in part.pairs], columns=["premise", "hypothesis", "label"])
        for name, part in parts.items()
    }
    if case == "rte":  # its test labels are not public
        return {"train": pd.concat([frames["train"], frames["test"]]), "test": frames["dev"]}
    if case == "sick300":
        sizes = {"train": 300, "test": 1000}
        return {name: frames[name].sample(size, random_state=0) for name, size in sizes.items()}
    return frames


def checkpoint_of(encoder, case):
    if encoder == "default":
        return ""
    return load_catalog().embeddings[encoder].encoder_for("pt" if case == "assin2" else "en")


def run(case, seconds, tool, encoder, seed, options, folder):
    """Returns its seconds, and its test accuracy and macro F1."""
    frames = frames_of(case, options.rte)
    (data := folder / case).mkdir(parents=True)
    for name, frame in frames.items():
        frame.to_csv(data / f"{name}.csv", index=False)
    if tool == "nlitune":
        command = [sys.executable, "-m", "nlitune", "tune", data, "--time", f"{seconds}s"]
        command += ["--seed", seed, "--format", "json"]
    else:
        python = sys.executable if tool == "trainer" else options.autogluon
        command = [python, "-P", Path(__file__).with_name("tune_rivals.py"), tool]
        command += [data, seconds, seed, checkpoint_of(encoder, case)]
    started, environment = time.time(), os.environ | {"NLITUNE_HOME": str(folder / "home")}
    printed = subprocess.check_output(list(map(str, command)), env=environment, text=True)
    took, found = round(time.time() - started), json.loads(printed)
    if tool == "nlitune":
        return took, found["test"]["accuracy"], found["test"]["macro_f1"]
    gold = frames["test"]["label"]
    return took, accuracy_score(gold, found), f1_score(gold, found, average="macro")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=SECONDS, default=list(SECONDS))
    parser.add_argument("--seconds", type=int, help="in place of each case's own budget")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument(
        "--encoders", nargs="+", default=["nlideberta"], help="the rivals'; AutoGluon has `default`"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--rte", help="a folder with RTE's train and val files")
    parser.add_argument("--autogluon", help="the Python of AutoGluon's environment")
    parser.add_argument("--results", type=Path, default=Path("tune-benchmark.csv"))
    parser.add_argument("--keep", type=Path, help="a folder in which each run's home stays")
    options = parser.parse_args()
    if not options.results.exists():
        options.results.write_text(f"{COLUMNS}\n")
    for seed, case, tool in itertools.product(options.seeds, options.cases, options.tools):
        seconds, cores = options.seconds or SECONDS[case], len(os.sched_getaffinity(0))
        for encoder in ["default"] if tool == "nlitune" else options.encoders:
            name = f"{case},{cores},{seconds},{tool},{encoder},{seed}"
            if f"\n{name}," in options.results.read_text():
                continue
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(options.keep or scratch, name.replace(",", "-"))
                took, accuracy, f1 = run(case, seconds, tool, encoder, seed, options, folder)
            with options.results.open("a") as file:
                file.write(f"{name},{took},{accuracy:.4f},{f1:.4f}\n")
    print(options.results.read_text())


if __name__ == "__main__":
    main()
