"""A user's folder with generated pairs and vectors."""

import csv
import random

import numpy as np

import nlitune

EBIM, CONCAT, OWN = STUDIES = [
    "mine-ebim-vec.tiny.e3",
    "mine-concat-vec.tiny.e3",
    "mine-own-vec.e3",
]

SUBJECTS = ["man", "girl", "boy", "zorg"]  # zorg has no vector
ACTIVITIES = [["running", "jogging", "sprinting"], ["sleeping", "napping", "dozing"]]
PLACES = ["outside", "at home", "in the park", ""]
CORPUS_WORDS = ["a", "is", "someone", "man", "girl", "boy", *" ".join(PLACES).split()]
NEW_WORDS = ["Lisbon", "walrus", "teapot"]  # first in the vector file, and in no split
WORDS = [*NEW_WORDS, *CORPUS_WORDS, *ACTIVITIES[0], *ACTIVITIES[1]]

VECTORS = dict(
    zip(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), 8)).round(3), strict=True)
)
for word in ACTIVITIES[0]:
    VECTORS[word][0] += 4

CONFIGURATION = """
[datasets.mine]
language = "en"
train = "train.csv"
dev = "dev.csv"
test = "test.csv"
columns = { premise = "sentence", hypothesis = "claim", label = "verdict" }
labels = { entailment = "yes", contradiction = "no" }
substitutions = { morse = "walrus" }

[datasets.larger]
language = "en"
file = "pairs.csv"
columns = { premise = "sentence", hypothesis = "claim", label = "verdict" }

[embeddings.vec]
en = "vectors.vec"

[spaces.tiny]
learning_rate = [1e-5, 2e-2]
hidden_size = 6
batch_size = 16

[models.own]
class = "own_mean:Mean"
space = "tiny"
"""

OWN_MODEL = """
from torch import nn


class Mean(nn.Module):
    def __init__(self, *, embedding_size, classes, hidden_size):
        super().__init__()
        self.attention = nn.Linear(embedding_size, classes)

    def forward(self, premise, hypothesis):
        return self.attention(premise.vectors.sum(1) * hypothesis.vectors.sum(1))
"""


def write_pairs(path, count, seed, header=("sentence", "claim", "verdict")):
    """The hypothesis names the premise's activity or the other one."""
    generator = random.Random(seed)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for _ in range(count):
            done, claimed = generator.choices(ACTIVITIES, k=2)
            subject, place = generator.choice(SUBJECTS), generator.choice(PLACES)
            row = [
                f"A {subject} is {generator.choice(done)} {place}".strip(),
                f"Someone is {generator.choice(claimed)}",
                "entailment" if done == claimed else "contradiction",
            ]
            writer.writerow(row[: len(header)])


def write_vectors(path):
    path.write_text("".join(f"{w} {' '.join(map(str, row))}\n" for w, row in VECTORS.items()))


def write_project(folder):
    for seed, (name, count) in enumerate(
        {"train": 64, "dev": 32, "test": 50, "pairs": 120}.items()
    ):
        write_pairs(folder / f"{name}.csv", count, seed)
    write_vectors(folder / "vectors.vec")
    (folder / "nlitune.toml").write_text(CONFIGURATION)
    (folder / "own_mean.py").write_text(OWN_MODEL)


def winner_of(study):
    return nlitune.load_trials(study).sort_values("dev_loss").iloc[0]


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
