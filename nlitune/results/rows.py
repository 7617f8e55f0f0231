"""The table of trials, as the database has it. Every command and page shows a view of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import Connection

from nlitune.specs.spec import Parameters
from nlitune.specs.study import ENCODER
from nlitune.specs.trial import TrialConfig
from nlitune.storage.cells import Cell, CellState, read_cells
from nlitune.storage.optuna_tables import Trial, read_parameters
from nlitune.storage.studies import Study


@dataclass(frozen=True, eq=False)
class TrialRow:
    """A cell's trial, or a cell that has none yet. Its scores are those of its best step so far."""

    study: Study
    cell: Cell
    attempt: Trial | None
    parameters: Parameters
    state: CellState

    def get(self, column: str, default: Any = None) -> Any:
        """What its worker has recorded, under the column's name in `nlitune trials`."""
        found = self.attempt.attributes.get(column) if self.attempt else None
        return default if found is None else found

    @property
    def trial(self) -> int | None:
        """Optuna's number."""
        return self.attempt.number if self.attempt else None

    @property
    def trial_state(self) -> str:
        """Optuna's, but a trial that no live worker holds is WAITING."""
        stored = self.attempt.state if self.attempt else "WAITING"
        return "WAITING" if stored == "RUNNING" and self.state != "running" else stored

    @property
    def outcome(self) -> str:
        """Its cell's state, and for one that is done without a full result, why."""
        is_cut_short = self.state == "done" and self.stop_reason in ("pruned", "diverged")
        return str(self.stop_reason) if is_cut_short else self.state

    @property
    def config(self) -> TrialConfig:
        return self.study.spec.config(self.parameters)

    @property
    def embedding(self) -> str:
        spec = self.study.spec
        return str(self.parameters.get(ENCODER, "")) if spec.encoders else spec.base.embedding

    @property
    def zero_shot(self) -> dict[str, float]:
        """The scores of its checkpoint with no training, if that answers in the data's labels."""
        return self.study.record.zero_shot.get(self.embedding, {})

    @property
    def value(self) -> float | None:
        """Its study's objective."""
        return self.get(self.study.spec.objective.column)

    @cached_property
    def dev_score(self) -> float:
        """The objective on a scale where lower is better; infinite if it has none that counts."""
        counts = self.state != "failed" and self.is_feasible
        return self.study.spec.objective.cost(self.value if counts else None)

    @property
    def is_feasible(self) -> bool:
        """False once it has ended outside its sampler's constraints."""
        return self.get("feasible", True)

    @property
    def epochs(self) -> float:
        return self.get("epochs", 0)

    @property
    def best_epoch(self) -> float:
        return self.get("best_epoch", 0)

    @property
    def stop_reason(self) -> str | None:
        return self.get("stop_reason")


def read_rows(
    connection: Connection,
    studies: Sequence[Study],
    live_workers: Collection[str] = (),
    *,
    keys: Collection[str] | None = None,
    all_attempts: bool = False,
) -> dict[int, list[TrialRow]]:
    """A row for each cell's last attempt, or for each attempt, by study id.

    `keys` are the attributes to read, if not all. A cell that no live worker holds is waiting.
    """
    cells = read_cells(connection, studies, keys)
    points = read_parameters(connection, list(cells))
    return {
        study.id: [
            TrialRow(
                study, cell, trial, points[trial.id] if trial else {}, cell.state(live_workers)
            )
            for cell in cells[study.id]
            for trial in _shown(cell, all_attempts)
        ]
        for study in studies
    }


def _shown(cell: Cell, all_attempts: bool) -> Sequence[Trial | None]:
    if not cell.attempts:
        return [cell.enqueued]
    return cell.attempts if all_attempts else cell.attempts[-1:]
