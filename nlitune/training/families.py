"""The model families: how each builds the network that an engine trains.

A model's `reads` names its family. `vectors` is word vectors, `tokens` is a pretrained
transformer, and `text` is a user's class that takes the sentences as strings.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch

from nlitune.errors import NlituneError
from nlitune.models.building import Classifier, TextClassifier, build_model
from nlitune.models.contract import Network
from nlitune.models.pretrained import load_once
from nlitune.models.transformer import Transformer
from nlitune.specs.spec import Parameters

if TYPE_CHECKING:
    from nlitune.training.task import Task


def build_network(task: "Task", parameters: Parameters, vectors: torch.Tensor | None) -> Network:
    """A trial's network. New weights come from torch's generator, which the caller seeds."""
    data, spec, protocol = task.data, task.model, task.protocol.overridden_by(parameters)
    classes = len(data.label_names)
    if spec.reads == "vectors":
        width = data.vectors.shape[1]
        return Classifier(
            build_model(spec, parameters, protocol, embedding_size=width, classes=classes),
            torch.from_numpy(data.vectors) if vectors is None else vectors,
            train_embeddings=protocol.train_embeddings,
        )
    if spec.reads == "text":
        folder = {"encoder": str(data.encoder.folder)} if data.encoder else {}
        return TextClassifier(build_model(spec, parameters, protocol, classes=classes, **folder))
    assert data.encoder
    assert data.train.text
    network = build_model(spec, parameters, protocol, encoder=load_once(data.encoder, classes))
    if not isinstance(network, Transformer):
        raise NlituneError(
            f'[models.{spec.name}] reads = "tokens" is for the built-in transformer. A class of '
            'your own gets the sentences and the encoder\'s folder with reads = "text".'
        )
    # Through `l2`, every row of the word embeddings has a gradient.
    network.start_training(
        data.train.text,
        train_embeddings=protocol.train_embeddings,
        all_rows=bool(parameters.get("l2")),
    )
    return network


def cautions(task: "Task", points: Iterable[Parameters]) -> list[str]:
    """What a reader of the scores of trials at such points should know."""
    data, found = task.data, []
    if data.encoder is None:
        return []
    if task.model.reads == "tokens":
        with_length = {point.get("max_length"): point for point in points}.values()
        splits = {"train": data.train, "dev": data.dev, "test": data.test}
        for network in map(task.build, with_length):
            assert isinstance(network, Transformer)
            cut = {name: network.tokens(s.text).truncated for name, s in splits.items() if s.text}
            if any(map(any, cut.values())):
                counts = ", ".join(
                    f"{c.sum():,} of {len(c):,} in {name}" for name, c in cut.items()
                )
                found.append(
                    f"Pairs of {task.dataset} longer than max_length = {network.max_length} "
                    f"tokens are truncated: {counts}."
                )
    if data.encoder.was_trained_on_nli:
        found.append(
            f"The encoder {data.encoder.name} was already trained on NLI data. Its scores do not "
            "compare with those of encoders that were not, and it may have seen these pairs."
        )
    return found
