"""Trained weights, with their words and their provenance, as a model folder."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from nlitune.data.embedding import first_rows
from nlitune.data.encoded import EncodedData
from nlitune.data.identity import known_pairs
from nlitune.data.vectors.scan import Vectors
from nlitune.errors import NlituneError
from nlitune.models.source import source_hash
from nlitune.models.transformer import Transformer
from nlitune.results import learning
from nlitune.results.rows import TrialRow
from nlitune.results.tables import RESULT_COLUMNS
from nlitune.serving.folder import ENCODER, Contents, Destination
from nlitune.serving.manifest import Manifest, Provenance
from nlitune.serving.model import TrainedModel
from nlitune.serving.trust import source_of
from nlitune.serving.vocabulary import Vocabulary
from nlitune.training.engine import Weights
from nlitune.training.folds import FoldedNetwork
from nlitune.training.networks import build_network
from nlitune.workers.local import LocalStudy

logger = logging.getLogger(__name__)

DEFAULT_VOCABULARY = 100_000


@dataclass(frozen=True)
class Trained:
    """Weights, and how they came about."""

    command: Literal["export", "retrain", "tune"]
    row: TrialRow  # the trial that trained them
    local: LocalStudy
    weights: Weights  # a `Network`'s
    temperature: float = 1.0  # by which a transformer's logits are to be divided

    @property
    def data(self) -> EncodedData:
        return self.local.data(self.row.config)


def row_count(vocabulary: object) -> int | None:
    """What `--vocabulary` asks for; None for all."""
    if vocabulary == "all":
        return None
    if isinstance(vocabulary, bool) or not isinstance(vocabulary, int) or vocabulary < 0:
        raise NlituneError(f'--vocabulary takes a number of rows or "all", not {vocabulary!r}.')
    return vocabulary


def first_vectors(local: LocalStudy, count: int | None) -> Vectors | None:
    """The rows of a one-trial study's vector file that a folder keeps beside the corpus's own."""
    (embedding,) = local.embeddings.values()
    if count == 0 or embedding.kind != "vectors":
        return None
    return first_rows(embedding, local.dataset.language, local.home, count)


def save_model(
    destination: Destination,
    winner: TrialRow,
    trained: Trained,
    rows: Vectors | None,
    notes: Mapping[str, str] | None = None,
) -> TrainedModel:
    """Write the folder. `winner` is the trial whose parameters the weights were trained with."""
    row, dataset, data = trained.row, trained.local.dataset, trained.data
    config = row.config.but(source=source_hash(row.config))
    results = {key: row.get(key) for key in RESULT_COLUMNS if row.get(key) is not None}
    if warning := learning.warning("This model", row):
        logger.warning("%s", warning)
    provenance = Provenance.of(
        config,
        command=trained.command,
        study=winner.study.name,
        study_uuid=winner.study.uuid,
        trial=winner.trial or 0,
        metric=row.study.spec.metric,
        language=dataset.language,
        protocol={"name": row.study.spec.protocol} | config.training_keys,
        results=results,
    )
    manifest = Manifest(
        config=config,
        parameters=row.parameters,
        label_names=data.label_names,
        dataset_settings=dataset.settings,
        provenance=provenance,
    )
    weights = {
        name.removeprefix("model."): weight
        for name, weight in trained.weights.items()
        if name != "vectors"
    }
    vocabulary = _vocabulary(trained, rows) if config.reads == "vectors" else None
    pairs = known_pairs(dataset, trained.local.home)
    contents = Contents(manifest, weights, vocabulary, source_of(config), pairs)
    destination.write(contents, lambda folder: _write_encoder(trained, folder), notes)
    return TrainedModel(destination.folder, contents, config, torch.device("cpu"))


def _vocabulary(trained: Trained, rows: Vectors | None) -> Vocabulary:
    data, tuned = trained.data, trained.weights.get("vectors")
    return Vocabulary(
        corpus_words=data.words,
        corpus_vectors=data.vectors if tuned is None else np.ascontiguousarray(tuned.cpu()),
        pretrained_words=rows.words if rows else [],
        pretrained_vectors=rows.matrix if rows else data.vectors[:0],
        substitutions=trained.local.dataset.substitutions,
    )


def _write_encoder(trained: Trained, folder: Path) -> None:
    """A transformer as it was trained, or the encoder that a user's class is built from."""
    config, data = trained.row.config, trained.data
    if config.reads == "tokens":
        network = build_network(config, data)
        network.load_state_dict(trained.weights)
        if isinstance(network, FoldedNetwork):
            network = network.merged()
        assert isinstance(network, Transformer)
        for weight in network.get_submodule(network.output_layer).parameters():
            weight.data /= trained.temperature
        network.encoder.save(network.standalone(), folder, data.label_names, network.max_length)
    elif data.encoder:
        (folder / ENCODER).mkdir()  # at the top, `transformers` would take it for the tuned model
        for file in data.encoder.files:
            shutil.copyfile(file, folder / ENCODER / file.name)
