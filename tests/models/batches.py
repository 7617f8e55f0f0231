"""Random inputs for the models' tests."""

import torch

from nlitune.models.building import build_model
from nlitune.models.contract import Sentences
from tests.tasks import CATALOG, base_config, config_at

# The built-in models of word vectors.
MODELS = {name: m for name, m in CATALOG.models.items() if m.reads == "vectors"}


def random_sentences(lengths, width=8, padding=0.0):
    """Sentences of the given lengths, with `padding` as the value of every padded entry."""
    sentences = Sentences(torch.randn(len(lengths), max(lengths), width), torch.tensor(lengths))
    sentences.vectors[~sentences.mask] = padding
    return sentences


def each(sentences):
    """Each sentence without its padding: (length, width)."""
    return [row[:n] for row, n in zip(sentences.vectors, sentences.lengths, strict=True)]


def model_at(name, point, **options):
    base = base_config(name, arguments=MODELS[name].options | options)
    return build_model(config_at(base, point), embedding_size=8, classes=3)


def small_model(name, **options):
    return model_at(name, {}, **{"hidden_size": 6} | options)
