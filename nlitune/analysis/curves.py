"""Learning curves, found by study and trial."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nlitune.metrics import BY_COLUMN, METRICS, Metric

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Curve:
    """One trial's scores at each evaluation. Most protocols evaluate once an epoch."""

    epochs: Floats
    train_loss: Floats
    dev_accuracy: Floats
    objective: Floats
    metric: Metric

    @property
    def lowest(self) -> Floats:
        """The lowest `Metric.cost` of the objective up to each evaluation."""
        costs = np.where(np.isfinite(self.objective), self.metric.sign * self.objective, np.inf)
        return np.minimum.accumulate(costs)


class Curves:
    """The curves that have every evaluation from the first to their last."""

    def __init__(self, table: pd.DataFrame | None) -> None:
        self._rows: dict[tuple[str, int], NDArray[np.intp]] = {}
        if table is None or table.empty:
            return
        columns = table.reindex(columns=["epoch", "train_loss", *BY_COLUMN]).items()
        self._columns = {name: values.to_numpy(float, na_value=np.nan) for name, values in columns}
        epochs = self._columns["epoch"]
        groups = table.groupby(["study", "trial"], observed=True).indices
        for (study, trial), unordered in groups.items():
            rows = unordered[np.argsort(epochs[unordered])]
            steps = epochs[rows] * max(1, round(1 / epochs[rows[0]]))
            if np.array_equal(steps.round(), np.arange(1, len(rows) + 1)):
                self._rows[study, int(trial)] = rows

    def of(self, trials: pd.DataFrame) -> list[Curve | None]:
        """Each trial's curve, or None where it is missing or shorter than the trial was."""
        keys = trials[["stored_in", "trial", "epochs", "metric"]].to_numpy()
        return [self._find(*key) for key in keys]

    def _find(self, study: str, trial: int, epochs: float, metric: str) -> Curve | None:
        rows = self._rows.get((study, trial))
        if rows is None or self._columns["epoch"][rows[-1]] < epochs - 0.01:
            return None
        names = "epoch", "train_loss", "dev_accuracy", METRICS[metric].column
        steps, loss, accuracy, objective = (self._columns[name][rows] for name in names)
        return Curve(steps, loss, accuracy, objective, METRICS[metric])
