"""`nlitune.export`: a study's winner, as it is, in a model folder."""

import math
import os
from typing import Literal

from nlitune.data.encoded import EncodedData
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.metrics import loss
from nlitune.results.rows import TrialRow
from nlitune.results.winner import find_winner
from nlitune.serving.folder import Destination
from nlitune.serving.model import TrainedModel
from nlitune.serving.saving import DEFAULT_VOCABULARY, Trained, first_vectors, row_count, save_model
from nlitune.specs.loading import load_catalog
from nlitune.specs.patterns import OptunaStudy, name_of
from nlitune.storage.checkpoint_files import checkpoint_path
from nlitune.training.checkpoints import DamagedCheckpointError, load_checkpoint
from nlitune.training.engine import Weights
from nlitune.training.networks import build_network
from nlitune.training.reference import predict_pairs
from nlitune.workers.local import ChangedError
from nlitune.workers.resolving import locate, require_same_class


def export(
    study: str | OptunaStudy,
    *,
    out: str | os.PathLike[str],
    trial: int | None = None,
    vocabulary: int | Literal["all"] = DEFAULT_VOCABULARY,
    overwrite: bool = False,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Save a study's winner, or its trial of the number `trial`, as it is, in the folder `out`.

    The folder holds the vectors of the corpus's words and the first `vocabulary` rows of the
    embedding's file, or else a transformer that `transformers.pipeline` loads too. `overwrite` lets
    it replace a model of another origin, but never other files.
    """
    study, count = name_of(study), row_count(vocabulary)
    catalog, home, winner = load_catalog(config), Home.locate(), find_winner(storage, study, trial)
    origin = ("export", study, winner.config.dataset)
    destination = Destination.checked(out, origin, overwrite, winner.study.uuid)
    weights = weights_of(winner, home)
    try:
        local = locate(winner.study.spec.at(winner.parameters), catalog, home, heed_toml=False)
        require_same_class(local.spec)
    except ChangedError as change:
        raise NlituneError(
            f'An input has changed since "{study}" ran, so its weights no longer fit: {change}. '
            f"Put it back, or train with today's: nlitune retrain --study {study} --out {out}"
        ) from None
    _check_dev_loss(winner, local.data(winner.config), weights)
    trained = Trained("export", winner, local, weights)
    return save_model(destination, winner, trained, first_vectors(local, count))


def weights_of(row: TrialRow, home: Home) -> Weights:
    """A finished trial's best weights."""
    study = row.study
    path = checkpoint_path(home, study.uuid, row.get("checkpoint", "0.none.final.safetensors"))
    try:
        return load_checkpoint(path, row.cell.index, row.config).best_weights
    except DamagedCheckpointError:
        again = f"nlitune retrain --study {study.name} --trial {row.trial} --out DIR"
        kept = study.spec.keep_weights
        raise NlituneError(
            f'Trial {row.trial} was trained on the machine "{row.get("host")}", '
            f"and its weights are {'damaged' if path.exists() else 'not'} here: {path}. "
            + (f"This study keeps those of its {kept} best trials. " if kept else "")
            + f"Export it there, copy that file over, or train it again: {again}"
        ) from None


def _check_dev_loss(winner: TrialRow, data: EncodedData, weights: Weights) -> None:
    """Refuse to save a model that is not the one whose scores it would carry."""
    config, recorded = winner.config, winner.get("dev_loss")
    network = build_network(config, data)
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        found = math.nan
    else:
        found = loss(predict_pairs(network, data.dev.pairs), data.dev.labels)
    # Wide enough for another engine's or device's rounding, and wider for bfloat16's.
    slack = 0.02 if config.precision == "bfloat16" else 0.005
    if not math.isclose(found, recorded, rel_tol=0.01, abs_tol=slack):
        raise NlituneError(
            f"The weights of trial {winner.trial} no longer give its dev loss of {recorded:.4f}. "
            f'If the class "{config.import_path}" has changed, put it back or use '
            "`nlitune retrain`."
        )
