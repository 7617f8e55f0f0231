"""The network that an engine trains, for each family of models."""

from collections.abc import Iterable
from functools import partial

import torch

from nlitune.data.encoded import EncodedData
from nlitune.errors import NlituneError
from nlitune.models.building import Classifier, TextClassifier, build_model
from nlitune.models.contract import Network
from nlitune.models.pretrained import load_once
from nlitune.models.transformer import FrozenCache, Transformer
from nlitune.specs.trial import TrialConfig
from nlitune.training.folds import FoldedNetwork
from nlitune.training.optimizers import rate_shares
from nlitune.training.randomness import seeded_torch, trial_seed


def build_network(
    config: TrialConfig, data: EncodedData, vectors: torch.Tensor | None = None
) -> Network:
    """A trial's network at its initial weights, drawn on the CPU whatever it trains on."""
    if config.folds > 1:
        assert data.folds is not None
        member = partial(build_network, config.but(folds=1), data, vectors)
        return FoldedNetwork(member, data.train.pairs, data.folds)
    classes = len(data.label_names)
    with seeded_torch(trial_seed(config, 0), torch.device("cpu")):
        if config.reads == "vectors":
            return Classifier(
                build_model(config, embedding_size=data.vectors.shape[1], classes=classes),
                torch.from_numpy(data.vectors) if vectors is None else vectors,
                train_embeddings=config.train_embeddings,
            )
        if config.reads == "text":
            folder = {"encoder": str(data.encoder.folder)} if data.encoder else {}
            return TextClassifier(build_model(config, classes=classes, **folder))
        return _transformer(config, data)


def untrained_transformer(config: TrialConfig, data: EncodedData) -> Transformer:
    """A trial's network with the checkpoint's weights, and the checkpoint's own outputs."""
    assert data.encoder
    network = build_model(config, encoder=load_once(data.encoder))
    if not isinstance(network, Transformer):
        raise NlituneError(
            f'[models.{config.model}] reads = "tokens" is for the built-in transformer. A class of '
            'your own gets the sentences and the encoder\'s folder with reads = "text".'
        )
    if data.frozen_cache:
        network.cache = FrozenCache(data.frozen_cache, data.encoder.revision, config.precision)
    return network


def _transformer(config: TrialConfig, data: EncodedData) -> Transformer:
    assert data.train.text
    network = untrained_transformer(config, data)
    network.start_training(data.train.text, data.label_names, config)
    rate_shares(network, config)  # refuses what would have no effect
    return network


def cautions(configs: Iterable[TrialConfig], data: EncodedData) -> list[str]:
    """What a reader of the scores of such trials should know."""
    if data.encoder is None:
        return []
    found = []
    by_length = {c.arguments.get("max_length"): c for c in configs if c.reads == "tokens"}
    splits = {"train": data.train, "dev": data.dev, "test": data.test}
    for config in by_length.values():
        network = build_network(config.but(folds=1), data)
        assert isinstance(network, Transformer)
        cut = {name: network.tokens(s.text).truncated for name, s in splits.items() if s.text}
        if any(map(any, cut.values())):
            counts = ", ".join(f"{c.sum():,} of {len(c):,} in {name}" for name, c in cut.items())
            found.append(
                f"Pairs of {config.dataset} longer than max_length = {network.max_length} "
                f"tokens are truncated: {counts}."
            )
    if data.encoder.was_trained_on_nli:
        found.append(
            f"The encoder {data.encoder.name} was already trained on NLI data. Its scores do not "
            "compare with those of encoders that were not, and it may have seen these pairs."
        )
    return found
