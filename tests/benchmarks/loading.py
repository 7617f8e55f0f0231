"""Time and peak memory of loading a corpus of SNLI's size and a million word vectors.

    python -m tests.benchmarks.loading

The files are generated in a temporary folder, and take 2.8 GB. Each step runs in its own process.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PAIRS = 550_000
CORPUS_WORDS = 35_000
VECTOR_WORDS = 1_000_000
DIMENSION = 300

CONFIG = """
[datasets.large]
language = "en"
file = "pairs.jsonl"

[embeddings.large]
en = "vectors.vec"
"""
PRELUDE = """
from nlitune.specs.loading import load_catalog
from nlitune.data.corpus import load_corpus
from nlitune.data.loading import load_data
from nlitune.home import Home
catalog, home = load_catalog("nlitune.toml"), Home.locate("home")
dataset, embedding = catalog.datasets["large"], catalog.embeddings["large"]
"""
LOAD = "assert load_data(dataset, embedding, home).coverage == 1"
STEPS = {
    f"read, split and encode {PAIRS:,} pairs": (
        f"assert sum(map(len, load_corpus(dataset, home).splits.values())) == {PAIRS}"
    ),
    f"cut {VECTOR_WORDS:,} vectors to their words": LOAD,
    "load both from the cache": LOAD,
}


def word(number):
    return "".join(chr(ord("a") + number // 26**place % 26) for place in range(5))


def write_corpus(path, generator):
    """Lines like SNLI's: about 14 and 8 words of Zipf's law, and parses that pad them out."""
    words = [word(at * (VECTOR_WORDS // CORPUS_WORDS)) for at in range(CORPUS_WORDS)]
    odds = 1 / np.arange(1, CORPUS_WORDS + 1)
    with path.open("w") as file:
        for _ in range(PAIRS // 1000):
            for ids in generator.choice(CORPUS_WORDS, (1000, 22), p=odds / odds.sum()).tolist():
                label = ("entailment", "neutral", "contradiction")[sum(ids) % 3]
                record = {"annotator_labels": [label], "gold_label": label, "pairID": "0" * 20}
                for name, part in (("sentence1", ids[:14]), ("sentence2", ids[14:])):
                    text = " ".join([words[id] for id in part]).capitalize() + "."
                    record |= {name: text, f"{name}_binary_parse": text, f"{name}_parse": 3 * text}
                file.write(json.dumps(record) + "\n")


def write_vectors(path, generator):
    matrix = generator.normal(scale=0.1, size=(997, DIMENSION))
    rows = [" ".join(f"{value:.4f}" for value in row) for row in matrix]
    with path.open("w") as file:
        file.write(f"{VECTOR_WORDS} {DIMENSION}\n")
        file.writelines(f"{word(at)} {rows[at % len(rows)]}\n" for at in range(VECTOR_WORDS))


def measure(code, folder):
    """Wall seconds, CPU seconds and peak megabytes, with the start of Python and the imports."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", PRELUDE + code], cwd=folder) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, generator = Path(name), np.random.default_rng(0)
        (folder / "nlitune.toml").write_text(CONFIG)
        for file, write in (("pairs.jsonl", write_corpus), ("vectors.vec", write_vectors)):
            write(folder / file, generator)
            print(f"{file}: {(folder / file).stat().st_size / 1e6:,.0f} MB")
        for step, code in STEPS.items():
            wall, cpu, peak = measure(code, folder)
            print(f"{step:<40} {wall:5.1f} s wall {cpu:5.1f} s CPU {peak:6,.0f} MB")


if __name__ == "__main__":
    main()
