"""Invented pairs, and what is needed to read them back as another tool wrote them."""

import json

from nlitune.data.inspection import describe_corpus
from nlitune.data.splits import read_unsplit
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.loading import load_catalog
from tests.data.forms import save

E, N, C = "entailment", "neutral", "contradiction"
ROWS = [
    ("A ferry leaves the pier.", "A boat is moving.", E),
    ("Two owls sit in the oak.", "The owls are hungry.", N),
    ("The oven is still warm.", "The oven is frozen.", C),
    ("A girl ties her boots.", "A child has footwear.", E),
    ("The choir sings outdoors.", "It is a wedding.", N),
    ("Rain fills the old barrel.", "A barrel gets wet.", E),
]
COUNTS = {E: 3, N: 2, C: 1}
ORDER = [N, C, E]  # of the classes' numbers; neither the usual one nor the alphabet's


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(content, **keys):
    """The labelled pairs of a file, and what was found out about it."""
    dataset = DatasetSpec(name="mine", language="en", file=save(content), **keys)
    file = read_unsplit(dataset, Home.locate()).parts["all"]
    return [pair[:3] for pair in file.pairs], file.reading


def inspect(given, member=None, **options):
    return describe_corpus(load_catalog(), str(given), member, options, None)
