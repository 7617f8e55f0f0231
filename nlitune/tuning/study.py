"""The study that `tune` runs: which encoders it ranges over, and its space."""

import logging
import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from nlitune.data.encoders import Encoder, locate_encoder
from nlitune.errors import InputUnavailableError, NlituneError
from nlitune.home import Home, free_bytes
from nlitune.models import stack
from nlitune.models.pretrained import load_once
from nlitune.specs.drafting import draft
from nlitune.specs.embeddings import EmbeddingSpec
from nlitune.specs.loading import Catalog, Section
from nlitune.specs.names import Choices
from nlitune.specs.spaces import Space
from nlitune.specs.spec import digest
from nlitune.tuning.holding import folds_for
from nlitune.tuning.pairs import TuningData
from nlitune.workers.local import LocalStudy
from nlitune.workers.resolving import resolve

logger = logging.getLogger(__name__)

CANDIDATES = {
    # By whether the language is English, and whether there is a GPU; the quickest first.
    (True, False): ("nliminilm", "nlideberta"),
    (True, True): ("nlideberta", "modernbert"),
    (False, False): ("minilm", "nlideberta"),
    (False, True): ("nlideberta", "xlmr"),
}
MOST_EPOCHS = 16
LEAST_SHARE = 1e-4
LEAST_RATE, MOST_RATE = 1e-5, 4e-4


def choose_embeddings(
    asked: Sequence[str], language: str | None, has_gpu: bool, catalog: Catalog
) -> dict[str, EmbeddingSpec]:
    """Those that were asked for, each a name, a hub id or a folder; or else the usual ones."""
    is_english = (language or "").lower().replace("_", "-").partition("-")[0] == "en"
    chosen: dict[str, EmbeddingSpec] = {}
    for given in dict.fromkeys(asked or CANDIDATES[is_english, has_gpu]):
        embedding = _embedding(given, catalog, chosen.keys())
        chosen[embedding.name] = embedding
    if language is None and any(each.encoder.keys() != {"other"} for each in chosen.values()):
        raise NlituneError(
            "The language of these pairs cannot be told. Give it with --language, as in --language "
            "en, or --language mul if there are several."
        )
    return chosen


def fetch(
    embeddings: dict[str, EmbeddingSpec], language: str, home: Home, *, needs_all: bool
) -> dict[str, Encoder]:
    """Download what is missing. Unless it `needs_all`, one that cannot be had is left out."""
    found, errors = {}, []
    for name, embedding in embeddings.items():
        try:
            if encoder := locate_encoder(embedding, language, home):
                found[name] = encoder
        except InputUnavailableError as error:
            errors.append(str(error).partition("\n")[0])
    if errors and (needs_all or not found):
        raise InputUnavailableError(f"{errors[0]} With a copy of your own, give --encoder FOLDER.")
    for reason in errors:
        logger.warning("%s Going on without it.", reason)
    return found


def require_space(folder: Path, encoders: Iterable[Encoder]) -> None:
    """Refuse now to train a model that could not be saved. It is about as large as its encoder."""
    needed = max(encoder.size for encoder in encoders)
    free = free_bytes(folder)
    if needed > free:
        raise NlituneError(
            f"The model needs up to {needed / 1e6:,.0f} MB in {folder}, which has "
            f"{free / 1e6:,.0f} MB free. Make room there, or choose another folder with --out."
        )


def layers_of(encoder: Encoder) -> int:
    if count := len(stack.layers(load_once(encoder).network)):
        return count
    raise NlituneError(
        f"tune trains an encoder's top layers, and those of {encoder.name} share their weights. "
        "Choose another --encoder, or train all of it with `nlitune optimize`."
    )


def resolve_study(
    data: TuningData,
    embeddings: dict[str, EmbeddingSpec],
    encoders: dict[str, Encoder],
    choices: Choices,
    catalog: Catalog,
    home: Home,
) -> LocalStudy:
    """Nothing of it depends on the time, so the same command with more time finds it again."""
    name, folds = data.dataset.name, folds_for(data.splits)
    given = {n: embeddings[n] for n in encoders if n not in catalog.embeddings}
    catalog = replace(catalog, embeddings=Section("embedding", catalog.embeddings | given))
    if data.frames:
        catalog = catalog.with_frames({name: data.frames}, home)
    else:
        catalog = replace(
            catalog, datasets=Section("dataset", catalog.datasets | {name: data.dataset})
        )
    space = Space.from_python(
        {
            "encoder": list(encoders),
            "learning_rate": {"low": LEAST_RATE, "high": MOST_RATE, "log": True},
            "trained_layers": {"low": 0, "high": min(map(layers_of, encoders.values()))},
            "train_epochs": {"low": 1, "high": MOST_EPOCHS},
            "batch_size": [16, 32],
            "train_share": {"low": LEAST_SHARE, "high": 1.0} if folds == 1 else [1.0],
        }
    )
    # No pruner: trials of different lengths are at different points of their schedules at one step.
    choices = replace(choices, sampler="tpe", pruner="none", space=space, protocol="finetune")
    spec = draft(catalog, f"{name}-transformer-{next(iter(encoders))}", choices)
    spec = spec.but(base=spec.base.but(folds=folds), by_tune=True, given_embeddings=given)
    local = resolve(spec, catalog, home)
    mark = digest([config.key for config in local.spec.probes])
    local.spec = local.spec.but(name=f"{name}.tune-{mark}")
    return local


def _embedding(given: str, catalog: Catalog, taken: Container[str]) -> EmbeddingSpec:
    if given in catalog.embeddings:
        if why := catalog.models["transformer"].mismatch(catalog.embeddings[given]):
            raise NlituneError(f"--encoder {given}: {why}")
        return catalog.embeddings[given]
    name = re.sub(r"\W+", "_", Path(given).absolute().name).strip("_")
    while name in catalog.embeddings or name in taken:
        name += "_own"
    table = EmbeddingSpec.overlay({}, {"encoder": given}, Path.cwd())
    return EmbeddingSpec.model_validate(table | {"name": name})
