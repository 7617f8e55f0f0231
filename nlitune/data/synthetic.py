"""Small generated corpora and vectors, so that the demo needs no network.

A premise says that someone is doing something somewhere. The hypothesis says so again in other
words (entailment), or adds a detail (neutral). In a contradiction one of the two is negated, as
in SICK, or now and then the activities differ. Neither sentence alone gives the label away.
"""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nlitune.data.text import Tokenizer
from nlitune.data.vectors.scan import unit_length
from nlitune.data.vectors.trained import train_vectors
from nlitune.home import atomic_write
from nlitune.specs.datasets import TextSettings
from nlitune.specs.embeddings import Training

SIZES = {"train": 800, "dev": 200, "test": 200}

_TRAINING = Training(dimension=32, window=2, epochs=30)
_NEGATED = 0.8  # the share of contradictions that are negations
_VECTOR_LENGTH = 4.0  # near that of GloVe's vectors

_CONFIGURATION = """\
# Generated data for the demo. Scores on it say nothing about real language.

[datasets]
demo_en = { language = "en", file = "demo_en.tsv", split_column = "split" }
demo_pt = { language = "pt", file = "demo_pt.tsv", split_column = "split" }
demo_en2 = { language = "en", file = "demo_en2.tsv", split_column = "split" }

[embeddings.demo]
en = "demo-en.vec"
pt = "demo-pt.vec"
"""


class _Pair(NamedTuple):
    premise: str
    hypothesis: str
    label: str


@dataclass(frozen=True)
class _Grammar:
    """Each field lists phrases, with commas between them."""

    subjects: str
    anyone: str
    affirmed: str
    negated: str
    activities: tuple[str, ...]  # the phrases of one entry mean the same; entries exclude others
    places: str
    details: str
    labels: tuple[str, ...] = ("entailment", "contradiction", "neutral")  # to draw from

    def pairs(self, generator: random.Random) -> Iterator[_Pair]:
        def pick(phrases: str) -> str:
            return _pick(generator, phrases.split(", "))

        while True:
            label, subject = _pick(generator, self.labels), pick(self.subjects)
            activity = claimed = _pick(generator, self.activities)
            verbs = [self.affirmed, self.affirmed]
            if label == "contradiction" and generator.random() < _NEGATED:
                verbs[generator.random() < 0.5] = self.negated
            elif label == "contradiction":
                claimed = _pick(generator, [each for each in self.activities if each != activity])
            premise = [pick(self.places) + ",", subject, verbs[0], pick(activity)]
            hypothesis = [pick(f"{subject}, {self.anyone}"), verbs[1], pick(claimed)]
            if label == "neutral":
                hypothesis.append(pick(self.details))
            yield _Pair(" ".join(premise).capitalize(), " ".join(hypothesis).capitalize(), label)


_PEOPLE = _Grammar(
    subjects="the man, the woman, the boy, the girl, the teacher, the doctor, the farmer",
    anyone="the person, that person",
    affirmed="is",
    negated="is not",
    activities=("running, jogging", "sleeping, napping", "talking, chatting", "eating, dining"),
    places="outside, indoors, downtown, nearby, upstairs, at home, at school, by the river",
    details="happily, again, alone, before lunch, on holiday",
)
_ANIMALS = _Grammar(
    subjects="the dog, the cat, the horse, the goat, the rabbit, the fox, the duck",
    anyone="the animal, the creature",
    affirmed="is",
    negated="is not",
    activities=("eating, feeding", "swimming, paddling", "jumping, leaping", "sleeping, dozing"),
    places="outside, nearby, here, downstream, at dawn, at dusk, by the barn, near the bridge",
    details="eagerly, quietly, alone, for fun, with friends",
)
_PESSOAS = _Grammar(
    subjects="o homem, a mulher, o menino, a menina, o médico, a avó, o irmão",
    anyone="a pessoa, essa pessoa",
    affirmed="está",
    negated="não está",
    activities=("correndo, trotando", "dormindo, cochilando", "falando, conversando", "lendo"),
    places="aqui, ali, lá fora, na praça, no jardim, no pátio, na estação, em casa",
    details="de novo, com calma, às pressas, outra vez",
    labels=("entailment", "entailment", "entailment", "contradiction", "contradiction", "neutral"),
)


def write_demo_inputs(folder: Path) -> Path:
    """Write three corpora, vectors for their two languages, and the configuration to return."""
    people, animals, pessoas = map(_splits, (_PEOPLE, _ANIMALS, _PESSOAS), range(3))
    files = {
        "demo_en.tsv": _table(people),
        # Like ASSIN 2, it tells entailment from all else.
        "demo_pt.tsv": re.sub("contradiction|neutral", "none", _table(pessoas)),
        "demo_en2.tsv": _table(animals),
        "demo-en.vec": _vectors(people["train"] + animals["train"]),
        "demo-pt.vec": _vectors(pessoas["train"]),
        "nlitune.toml": _CONFIGURATION,
    }
    for name, text in files.items():
        path, content = folder / name, text.encode()
        if not path.exists() or path.read_bytes() != content:  # an untouched file stays cached
            with atomic_write(path) as scratch:
                scratch.write_bytes(content)
    return folder / "nlitune.toml"


def _pick(generator: random.Random, options: Sequence[str]) -> str:
    # `random()` is the one method whose sequence Python promises to keep.
    return options[int(generator.random() * len(options))]


def _splits(grammar: _Grammar, seed: int) -> dict[str, list[_Pair]]:
    distinct: dict[_Pair, None] = {}
    pairs = grammar.pairs(random.Random(seed))
    while len(distinct) < sum(SIZES.values()):
        distinct[next(pairs)] = None
    left = iter(distinct)
    return {name: [next(left) for _ in range(size)] for name, size in SIZES.items()}


def _table(splits: dict[str, list[_Pair]]) -> str:
    rows = [(*pair, name) for name, pairs in splits.items() for pair in pairs]
    return "".join("\t".join(row) + "\n" for row in [(*_Pair._fields, "split"), *rows])


def _vectors(pairs: list[_Pair]) -> str:
    tokenize = Tokenizer(TextSettings())
    trained = train_vectors([tokenize(text) for pair in pairs for text in pair[:2]], _TRAINING)
    # On so little text all the vectors lean one way, and only their differences carry meaning.
    centred = trained.matrix - trained.matrix.mean(axis=0)
    matrix = _VECTOR_LENGTH * unit_length(centred)
    rows = [
        f"{word} {' '.join(f'{value:.3f}' for value in vector)}\n"
        for word, vector in zip(trained.words, matrix, strict=True)
    ]
    return f"{len(rows)} {_TRAINING.dimension}\n{''.join(rows)}"
