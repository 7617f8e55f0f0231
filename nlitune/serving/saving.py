"""Trained weights, with their words and their provenance, as a model folder."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from nlitune.data.vectors.scan import Vectors
from nlitune.models.transformer import Transformer
from nlitune.results.winner import Winner
from nlitune.serving.folder import Contents, Destination
from nlitune.serving.manifest import FORMAT, Manifest, Provenance
from nlitune.serving.model import TrainedModel
from nlitune.serving.trust import source_of
from nlitune.serving.vocabulary import Vocabulary
from nlitune.specs.datasets import DatasetSpec
from nlitune.training.engine import Weights
from nlitune.training.task import Task


@dataclass(frozen=True)
class Trained:
    """Weights, and how they came about."""

    command: Literal["export", "retrain"]
    task: Task
    dataset: DatasetSpec
    weights: Weights  # a `Network`'s
    results: dict[str, Any]


def save_model(
    destination: Destination, winner: Winner, trained: Trained, rows: Vectors | None
) -> TrainedModel:
    """Write the folder. `rows` are the vectors that it keeps beside the corpus's own."""
    task, dataset, data = trained.task, trained.dataset, trained.task.data
    results = dict(trained.results)
    if task.protocol.evaluations > 1:  # a curve counts evaluations
        results |= {
            key: results[key] / task.protocol.evaluations for key in ("best_epoch", "epochs")
        }
    libraries = ("nlitune", "torch", "numpy", "transformers" if data.encoder else "nltk")
    provenance = Provenance(
        command=trained.command,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        study=winner.study.name,
        study_uuid=winner.study.uuid,
        trial=winner.trial,
        dataset=dataset.name,
        language=dataset.language,
        embedding=task.embedding,
        encoder=data.encoder.label if data.encoder else "",
        corpus_fingerprint=data.corpus_fingerprint,
        vectors_fingerprint=data.vectors_fingerprint,
        protocol=task.protocol.overridden_by(winner.parameters).model_dump(),
        seed=task.seed,
        results=results,
        versions={library: version(library) for library in libraries},
    )
    manifest = Manifest(
        # The lowest format that can hold it, so that earlier releases read what they can run.
        format=1 if task.model.reads == "vectors" and dataset.premises else FORMAT,
        model=task.model,
        parameters=winner.parameters,
        label_names=data.label_names,
        text=dataset.text_settings,
        columns=dataset.columns,
        label_map=dataset.labels,
        premises=dataset.premises,
        provenance=provenance,
    )
    weights = {
        name.removeprefix("model."): weight
        for name, weight in trained.weights.items()
        if name != "vectors"
    }
    vocabulary = _vocabulary(trained, rows) if task.model.reads == "vectors" else None
    contents = Contents(manifest, weights, vocabulary, source_of(task.model))
    destination.write(contents, lambda folder: _write_encoder(trained, winner, folder))
    return TrainedModel(destination.folder, contents, task.model, torch.device("cpu"))


def _vocabulary(trained: Trained, rows: Vectors | None) -> Vocabulary:
    data, tuned = trained.task.data, trained.weights.get("vectors")
    return Vocabulary(
        corpus_words=data.words,
        corpus_vectors=data.vectors if tuned is None else np.ascontiguousarray(tuned.cpu()),
        pretrained_words=rows.words if rows else [],
        pretrained_vectors=rows.matrix if rows else data.vectors[:0],
        substitutions=trained.dataset.substitutions,
    )


def _write_encoder(trained: Trained, winner: Winner, folder: Path) -> None:
    """A transformer as it was trained, or the encoder that a user's class is built from."""
    data = trained.task.data
    if trained.task.model.reads == "tokens":
        network = trained.task.build(winner.parameters)
        assert isinstance(network, Transformer)
        network.load_state_dict(trained.weights)
        network.encoder.save(network.standalone(), folder, data.label_names, network.max_length)
    elif data.encoder:
        for file in data.encoder.files:
            shutil.copyfile(file, folder / file.name)
