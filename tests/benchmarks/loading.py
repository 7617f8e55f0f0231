"""Time and peak memory of loading a corpus of SNLI's size and a million word vectors.

    python -m tests.benchmarks.loading [--parquet]

The files are generated in a temporary folder, and take 2.8 GB. Each step runs in its own process.
`--parquet` instead reads Parquet files of several sizes, to show how time and memory grow.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

PAIRS = 550_000
PARQUET_PAIRS = (1_000, 125_000, 250_000, 500_000)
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


def write_parquet(path, pairs):
    """Sentences of the same kind, with numbers for labels and their names in the metadata."""
    generator = np.random.default_rng(0)
    words = np.array([word(at) for at in range(CORPUS_WORDS)])
    odds = 1 / np.arange(1, CORPUS_WORDS + 1)
    label = {"_type": "ClassLabel", "names": ["neutral", "contradiction", "entailment"]}
    schema = pyarrow.schema(
        {"premise": "string", "hypothesis": "string", "label": "int64"},
        {"huggingface": json.dumps({"info": {"features": {"label": label}}})},
    )
    with pyarrow.parquet.ParquetWriter(path, schema) as file:
        for _ in range(pairs // 1000):
            ids = generator.choice(CORPUS_WORDS, (1000, 22), p=odds / odds.sum())
            sides = [list(map(" ".join, words[part].tolist())) for part in np.split(ids, [14], 1)]
            file.write_table(pyarrow.table([*sides, ids.sum(1) % 3], schema=schema))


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


def parquet_growth():
    steps = {
        "read": "from nlitune.data.splits import read_unsplit; "
        "assert len(read_unsplit(dataset, home).parts['all'].pairs) == {}",
        "read, split and encode": "splits = load_corpus(dataset, home).splits; "
        "assert sum(map(len, splits.values())) == {}",
    }
    for pairs in PARQUET_PAIRS:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "nlitune.toml").write_text(CONFIG.replace(".jsonl", ".parquet"))
            write_parquet(Path(folder, "pairs.parquet"), pairs)
            for step, code in steps.items():
                _, cpu, peak = measure(code.format(pairs), folder)
                print(f"{pairs:>7,} pairs: {step:<24} {cpu:5.1f} s CPU {peak:6,.0f} MB", flush=True)


if __name__ == "__main__":
    parquet_growth() if "--parquet" in sys.argv else main()
