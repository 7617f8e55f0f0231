"""A tiny corpus and a model that trains in no time, and misbehaves on request."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import torch
from torch import nn

CONFIGURATION = """
[datasets.tiny]
language = "en"
train = "train.csv"
dev = "dev.csv"
test = "test.csv"

[embeddings.mini]
en = "mini.vec"

[models.toy]
class = "tests.toy:Toy"
space = "nine"
protocol = "short"

[spaces.nine]
learning_rate = [1e-3, 1e-2, 1e-1]
hidden_size = [2, 4, 8]

[protocols.short]
batch_size = 24
max_epochs = 6
"""
STUDY = "tiny-toy-mini"


class Toy(nn.Module):
    """$TOY_BRAKE names a file that slows training while it exists.

    $TOY_FAULT is what the cells of hidden size 4 do in training: `raise`, `exit`, `die`, `nan`
    or, from their third epoch, `late_nan`. Under `refuse`, hidden size 3 cannot be built.
    """

    def __init__(self, *, embedding_size, classes, hidden_size, dropout=0.2):
        super().__init__()
        if hidden_size == 3 and os.environ.get("TOY_FAULT") == "refuse":
            raise ValueError("the toy takes no 3")
        self.hidden = nn.Linear(2 * embedding_size, hidden_size)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden_size, classes)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, premise, hypothesis):
        means = [each.vectors.sum(1) / each.lengths[:, None] for each in (premise, hypothesis)]
        scores = self.output(self.dropout(self.hidden(torch.cat(means, 1)).tanh()))
        if not self.training:
            return scores
        self.steps += 1
        if "TOY_BRAKE" in os.environ and Path(os.environ["TOY_BRAKE"]).exists():
            time.sleep(0.04 if self.steps <= 30 else 0.5)  # the end stays far off on a slow machine
        fault = os.environ.get("TOY_FAULT") if self.hidden.out_features == 4 else None
        if fault == "raise":
            raise RuntimeError("the toy broke")
        if fault == "exit":
            sys.exit(0)
        if fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "nan" or (fault == "late_nan" and self.steps > 4):
            return scores * torch.nan
        return scores


def write_project(folder, extra=""):
    """Write the corpus, its vectors and nlitune.toml. Returns the last one's path."""
    generator = random.Random(0)
    topics = [["cat", "dog", "fox", "hen", "owl"], ["red", "blue", "pink", "grey", "teal"]]
    for split, size in (("train", 48), ("dev", 24), ("test", 24)):
        rows = ["premise,hypothesis,label"]
        for _ in range(size):
            bits = generator.choices([0, 1], k=2)
            sentences = [" ".join(generator.choices(topics[bit], k=4)) for bit in bits]
            rows.append(",".join([*sentences, ("neither", "one", "both")[sum(bits)]]))
        (folder / f"{split}.csv").write_text("\n".join(rows) + "\n")
    vectors = [
        f"{word} {2 * bit - 1} " + " ".join(f"{generator.gauss():.3f}" for _ in range(3))
        for bit, words in enumerate(topics)
        for word in words
    ]
    (folder / "mini.vec").write_text("\n".join(vectors) + "\n")
    (folder / "nlitune.toml").write_text(CONFIGURATION + extra)
    return folder / "nlitune.toml"
