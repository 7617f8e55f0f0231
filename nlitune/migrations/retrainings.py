"""Before format 3 a retraining was no study, and kept one checkpoint in `checkpoints/retrain/`."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from nlitune.specs.models import ModelSpec
from nlitune.specs.study import StudySpec

_ALWAYS_HASHED = (
    *("batch_size", "batching", "train_embeddings", "select", "stop", "patience"),
    *("min_gain", "min_epochs", "max_epochs"),
)


def adopt_checkpoint(
    folder: Path, spec: StudySpec, model: ModelSpec, code: bytes | None, target: Path
) -> None:
    """Move what an interrupted retraining of a study's one trial left. A longer run stays."""
    config, stem = spec.only_trial, _stem(spec, model, code)
    for name in (stem, f"{stem}.e{config.max_steps}"):
        path = folder / "retrain" / f"{name}.safetensors"
        with suppress(OSError, SafetensorError, KeyError), safe_open(path, "np") as file:
            header = json.loads(file.metadata()["nlitune"])
            steps = len(header["curve"] if "curve" in header else file.get_tensor("curve"))
            if steps <= config.max_steps:
                target.parent.mkdir(parents=True, exist_ok=True)
                path.rename(target)
                return


def _stem(spec: StudySpec, model: ModelSpec, code: bytes | None) -> str:
    config, base = spec.only_trial, spec.base
    chosen = base.model_dump(exclude={"head"}, exclude_defaults=True).keys() | {*_ALWAYS_HASHED}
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
    return hashlib.sha256(text.encode()).hexdigest()[:16]
