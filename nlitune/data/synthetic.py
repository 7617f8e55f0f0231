"""Small generated corpora and vectors, so that the demo needs no network.

A premise says that someone is doing something somewhere. The hypothesis repeats it in general
terms (entailment), gives them another activity (contradiction), or adds a detail (neutral).
Every activity is as likely in a hypothesis of one label as of another, so telling entailment from
contradiction takes both sentences.
"""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nlitune.catalog.inputs import TextSettings, Training
from nlitune.data.text import Tokenizer
from nlitune.data.vectors.scan import unit_length
from nlitune.data.vectors.trained import train_vectors
from nlitune.home import atomic_write

SIZES = {"train": 800, "dev": 200, "test": 200}

_TRAINING = Training(dimension=32, window=6, epochs=30)
_VECTOR_LENGTH = 4.0  # near that of GloVe's vectors

_CONFIGURATION = """\
# Generated data for the demo. Scores on it say nothing about real language.

[datasets.demo_en]
language = "en"
file = "demo_en.tsv"
split_column = "SemEval_set"

[datasets.demo_pt]
language = "pt"
train = "demo_pt-train.xml"
dev = "demo_pt-dev.xml"
test = "demo_pt-test.xml"

[datasets.demo_en2]
language = "en"
train = "demo_en2-train.jsonl"
dev = "demo_en2-dev.jsonl"
test = "demo_en2-test.jsonl"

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
    copula: str
    activities: tuple[str, ...]  # the phrases of one entry mean the same; entries exclude others
    places: str
    details: str
    labels: tuple[str, ...] = ("entailment", "contradiction", "neutral")

    def pairs(self, generator: random.Random) -> Iterator[_Pair]:
        def pick(phrases: str) -> str:
            return _pick(generator, phrases.split(", "))

        while True:
            label = _pick(generator, list(self.labels))
            subject, activity = pick(self.subjects), _pick(generator, list(self.activities))
            claimed = activity
            if label == self.labels[1]:
                claimed = _pick(generator, [each for each in self.activities if each != activity])
            hypothesis = [pick(f"{subject}, {self.anyone}"), self.copula, pick(claimed)]
            if label == "neutral":
                hypothesis.append(pick(self.details))
            premise = [subject, self.copula, pick(activity), pick(self.places)]
            yield _Pair(" ".join(premise).capitalize(), " ".join(hypothesis).capitalize(), label)


_PEOPLE = _Grammar(
    subjects="a man, a woman, a boy, a girl, a teacher, a doctor, a farmer, a student",
    anyone="a person, someone",
    copula="is",
    activities=("running, jogging, sprinting", "sleeping, napping, dozing"),
    places="outside, indoors, downtown, nearby, upstairs, at home, at school, by the river",
    details="happily, again, alone, before lunch, on holiday",
)
_ANIMALS = _Grammar(
    subjects="a dog, a cat, a horse, a goat, a rabbit, a fox, a duck, a lamb",
    anyone="an animal, a creature",
    copula="is",
    activities=("eating, feeding, chewing", "swimming, paddling, diving"),
    places="outside, nearby, here, downstream, at dawn, at dusk, by the barn, near the bridge",
    details="hungrily, quietly, alone, for fun, with friends",
)
_PESSOAS = _Grammar(
    subjects="um homem, uma mulher, um menino, uma menina, um médico, uma avó, um irmão, uma atriz",
    anyone="uma pessoa, alguém",
    copula="está",
    activities=("correndo, trotando, disparando", "dormindo, cochilando, repousando"),
    places="aqui, ali, lá fora, na praça, no jardim, no pátio, na estação, em casa",
    details="",
    labels=("Entailment", "None"),
)


def write_demo_inputs(folder: Path) -> Path:
    """Write three corpora, vectors for their two languages, and the configuration to return."""
    people, animals, pessoas = map(_splits, (_PEOPLE, _ANIMALS, _PESSOAS))
    files = {
        "demo_en.tsv": _as_sick(people),
        **{f"demo_pt-{name}.xml": _as_assin(pairs) for name, pairs in pessoas.items()},
        **{f"demo_en2-{name}.jsonl": _as_snli(pairs) for name, pairs in animals.items()},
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


def _pick(generator: random.Random, options: list[str]) -> str:
    # `random()` is the one method whose sequence Python promises to keep.
    return options[int(generator.random() * len(options))]


def _splits(grammar: _Grammar) -> dict[str, list[_Pair]]:
    distinct: dict[_Pair, None] = {}
    pairs = grammar.pairs(random.Random(0))
    while len(distinct) < sum(SIZES.values()):
        distinct[next(pairs)] = None
    left = iter(distinct)
    return {name: [next(left) for _ in range(size)] for name, size in SIZES.items()}


def _as_sick(splits: dict[str, list[_Pair]]) -> str:
    names = {"train": "TRAIN", "dev": "TRIAL", "test": "TEST"}
    rows = [(pair, names[name]) for name, pairs in splits.items() for pair in pairs]
    return "pair_ID\tsentence_A\tsentence_B\tentailment_label\tSemEval_set\n" + "".join(
        f"{number}\t{pair.premise}\t{pair.hypothesis}\t{pair.label.upper()}\t{split}\n"
        for number, (pair, split) in enumerate(rows, 1)
    )


def _as_assin(pairs: list[_Pair]) -> str:
    body = "".join(
        f'  <pair entailment="{label}" id="{number}"><t>{premise}</t><h>{hypothesis}</h></pair>\n'
        for number, (premise, hypothesis, label) in enumerate(pairs, 1)
    )
    return (
        f'<?xml version="1.0" encoding="utf-8"?>\n<entailment-corpus>\n{body}</entailment-corpus>\n'
    )


def _as_snli(pairs: list[_Pair]) -> str:
    return "".join(
        json.dumps({"gold_label": label, "sentence1": f"{premise}.", "sentence2": f"{hypothesis}."})
        + "\n"
        for premise, hypothesis, label in pairs
    )


def _vectors(pairs: list[_Pair]) -> str:
    """Vectors from the training pairs that agree, each read as one passage."""
    tokenize = Tokenizer(TextSettings())
    passages = [
        tokenize(f"{premise} {hypothesis}")
        for premise, hypothesis, label in pairs
        if label not in ("contradiction", "None")
    ]
    trained = train_vectors(passages, _TRAINING)
    # On so little text all the vectors lean one way, and only their differences carry meaning.
    centred = trained.matrix - trained.matrix.mean(axis=0)
    matrix = _VECTOR_LENGTH * unit_length(centred)
    rows = [
        f"{word} {' '.join(f'{value:.3f}' for value in vector)}\n"
        for word, vector in zip(trained.words, matrix, strict=True)
    ]
    return f"{len(rows)} {_TRAINING.dimension}\n{''.join(rows)}"
