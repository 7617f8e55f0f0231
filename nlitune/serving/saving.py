"""Trained weights, with their words and their provenance, as a model folder."""

from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Literal

import numpy as np
import torch

from nlitune.data.vectors.scan import Vectors
from nlitune.results.winner import Winner
from nlitune.serving.folder import Contents, Destination
from nlitune.serving.manifest import Manifest, Provenance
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
    weights: Weights  # a `Classifier`'s
    results: dict[str, Any]


def save_model(
    destination: Destination, winner: Winner, trained: Trained, rows: Vectors | None
) -> TrainedModel:
    """Write the folder. `rows` are the vectors that it keeps beside the corpus's own."""
    task, dataset, data = trained.task, trained.dataset, trained.task.data
    provenance = Provenance(
        command=trained.command,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        study=winner.study.name,
        study_uuid=winner.study.uuid,
        trial=winner.trial,
        dataset=dataset.name,
        language=dataset.language,
        embedding=task.embedding,
        corpus_fingerprint=data.corpus_fingerprint,
        vectors_fingerprint=data.vectors_fingerprint,
        protocol=task.protocol.overridden_by(winner.parameters).model_dump(),
        seed=task.seed,
        results=trained.results,
        versions={library: version(library) for library in ("nlitune", "torch", "numpy", "nltk")},
    )
    manifest = Manifest(
        model=task.model,
        parameters=winner.parameters,
        label_names=data.label_names,
        text=dataset.text_settings,
        columns=dataset.columns,
        label_map=dataset.labels,
        provenance=provenance,
    )
    weights = {
        name.removeprefix("model."): weight
        for name, weight in trained.weights.items()
        if name != "vectors"
    }
    tuned = trained.weights.get("vectors")
    vocabulary = Vocabulary(
        corpus_words=data.words,
        corpus_vectors=data.vectors if tuned is None else np.ascontiguousarray(tuned.cpu()),
        pretrained_words=rows.words if rows else [],
        pretrained_vectors=rows.matrix if rows else data.vectors[:0],
        substitutions=dataset.substitutions,
    )
    contents = Contents(manifest, weights, vocabulary, source_of(task.model))
    model = TrainedModel(destination.folder, contents, task.model, torch.device("cpu"))
    destination.write(contents)
    return model
