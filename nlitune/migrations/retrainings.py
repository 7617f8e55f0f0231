"""Before format 3 a retraining was no study, and kept one checkpoint in `checkpoints/retrain/`."""

import hashlib
import json
from pathlib import Path

from nlitune.specs.models import ModelSpec
from nlitune.specs.study import StudySpec

_ALWAYS_HASHED = (
    *("batch_size", "batching", "train_embeddings", "select", "stop", "patience"),
    *("min_gain", "min_epochs", "max_epochs"),
)


def left_checkpoint(folder: Path, spec: StudySpec, model: ModelSpec, code: bytes | None) -> Path:
    """Where an interrupted retraining of a study's one trial would have left it."""
    config, base = spec.probes[0], spec.base
    chosen = base.model_dump(exclude_defaults=True).keys() | {*_ALWAYS_HASHED}
    protocol = {key: value for key, value in base.training_keys.items() if key in chosen}
    if base.continuable:
        del protocol["max_epochs"]
    table = model.model_dump(exclude={"folder"}, exclude_defaults=True)
    table |= model.model_dump(include={"options", "space", "protocol"})
    parts = [
        [config.dataset, config.embedding, config.corpus, config.vectors],
        [table, code],
        protocol | {"name": spec.protocol},
        config.seed,
        config.point,
        *[config.precision] * (config.precision != "float32"),
    ]
    text = "".join(json.dumps(part, sort_keys=True, default=str) for part in parts)
    return folder / "retrain" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.safetensors"
