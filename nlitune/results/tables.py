"""Trials as tables: what `analysis` takes, and what `nlitune trials` writes."""

import base64
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nlitune.metrics import BY_COLUMN

# One row for each trial. A column for each parameter follows `state`.
SETTING_COLUMNS = (
    "study",  # the name in the database, which a user may have changed
    "dataset",
    "model",
    "embedding",
    "sampler",
    "space",
    "protocol",
    "pruner",
    "metric",  # the objective: a key of `METRICS`
    "max_epochs",  # missing where there is no cap
    "seed",
    "tag",  # "" where there is none
    "data_fingerprint",  # "<corpus>-<vectors>"
    "engine",
    "trial",  # Optuna's number
    "state",  # COMPLETE, PRUNED, FAIL, RUNNING or, while it waits to be resumed, WAITING
)
SCORE_COLUMNS = (
    "best_epoch",
    "epochs",
    # patience, train_loss, max_epochs, pruned, diverged, error or interrupted; "" while running
    "stop_reason",
    "converged",
    "train_accuracy",
    *BY_COLUMN,
    "test_accuracy",
    "test_f1",
)
DETAIL_COLUMNS = (
    "parameters",  # the names of the row's parameter columns, separated by spaces
    "settings_fingerprint",  # of the space's values and the protocol's
    "cell",  # a grid's cell, or the position in a sampler's sequence, from 0
    "planned",  # how many cells the study has when it is complete
    "sampled_from",  # how many results the sampler had seen
    "seconds",  # the trial's share of its cohort's time
    "device",
    "error",
    "language",
    "mean_vector_length",
    "test_pairs",
    "majority_dev_accuracy",
    "majority_test_accuracy",
    "hypothesis_only_dev_accuracy",
    "hypothesis_only_test_accuracy",
    "feasible",  # false if it broke a constraint of its sampler, so that it cannot win
)
RESULT_COLUMNS = (*SCORE_COLUMNS, "dev_top_share", "seconds", "engine", "device")
"""What goes with a trial's weights, to another study or into a model folder."""
# A parameter with one of these names takes the column's place.
ADDED_COLUMNS = (
    "reused_from",  # the study that did the training; "" if it is this one
    "precision",
    "weights",  # how many are trained
    "trial_key",
    "confirms",  # the study whose winner this trial repeats; "" for a search
    "premises",  # false where it was trained without them
    "evaluations",  # in each epoch
    "dev_pairs",
    "leaked_dev_pairs",  # those that are also training pairs, if they were counted
    "cautions",
    "dev_top_share",  # of the dev pairs, those that were given the commonest prediction
    "seen_nli",  # whether its encoder was trained on NLI data before
    "zero_shot_dev_accuracy",  # of its checkpoint with no training
    "zero_shot_test_accuracy",
    "config_fingerprint",  # of all that decides its result, but for its seed and its parameters
    "test_fingerprint",  # of the test pairs' text and labels
)
# Every curve has the dev loss and accuracy, and another metric only if that chooses its epoch.
CURVE_COLUMNS = ("study", "trial", "epoch", "train_loss", *BY_COLUMN)
# `system` is a trial's number as text, "majority" or "hypothesis_only"; see `pack_flags`.
# One row of a study has `test_clusters`, if they are known; see `pack_clusters`.
PREDICTION_COLUMNS = ("study", "system", "test_correct", "test_clusters")


@dataclass(frozen=True, eq=False)
class Results:
    """Trials, with their curves and their right and wrong test answers where those are known."""

    trials: pd.DataFrame
    curves: pd.DataFrame | None = None
    predictions: pd.DataFrame | None = None


def column_of(parameter: str) -> str:
    """A parameter's column, which has Optuna's prefix where a column of ours has its name."""
    is_taken = parameter in (*SETTING_COLUMNS, *SCORE_COLUMNS, *DETAIL_COLUMNS)
    return f"params_{parameter}" if is_taken else parameter


def pack_flags(flags: NDArray[np.bool_]) -> str:
    """One bit for each flag, as `<count>:<base64>`."""
    return f"{len(flags)}:{base64.b64encode(np.packbits(flags).tobytes()).decode()}"


def unpack_flags(text: str) -> NDArray[np.bool_]:
    """The inverse of `pack_flags`."""
    count, _, packed = text.partition(":")
    bits = np.frombuffer(base64.b64decode(packed), np.uint8)
    return np.unpackbits(bits, count=int(count)).astype(bool)
