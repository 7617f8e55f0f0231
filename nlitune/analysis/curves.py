"""Learning curves, found by study and trial."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Curve:
    """One trial's scores at each evaluation. Most protocols evaluate once an epoch."""

    epochs: Floats
    train_loss: Floats
    dev_loss: Floats
    dev_accuracy: Floats

    @property
    def lowest(self) -> Floats:
        """The lowest dev loss up to each epoch; infinite until there is a finite one."""
        return np.minimum.accumulate(np.where(np.isfinite(self.dev_loss), self.dev_loss, np.inf))


class Curves:
    """The curves that have every evaluation from the first to their last."""

    def __init__(self, table: pd.DataFrame | None) -> None:
        self._curves: dict[tuple[str, int], Curve] = {}
        if table is None or table.empty:
            return
        names = ["epoch", "train_loss", "dev_loss", "dev_accuracy"]
        scores = table.reindex(columns=names).to_numpy(float, na_value=np.nan)
        groups = table.groupby(["study", "trial"], observed=True).indices
        for (study, trial), rows in groups.items():
            curve = Curve(*scores[rows[np.argsort(scores[rows, 0])]].T)
            steps = curve.epochs * max(1, round(1 / curve.epochs[0]))
            if np.array_equal(steps.round(), np.arange(1, len(rows) + 1)):
                self._curves[study, int(trial)] = curve

    def of(self, trials: pd.DataFrame) -> list[Curve | None]:
        """Each trial's curve, or None where it is missing or shorter than the trial was."""
        found = []
        for study, trial, epochs in trials[["stored_in", "trial", "epochs"]].to_numpy():
            curve = self._curves.get((study, trial))
            found.append(None if curve is None or curve.epochs[-1] < epochs - 0.01 else curve)
        return found
