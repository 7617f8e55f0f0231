"""What a sampler or a pruner is told about a study's cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from nlitune.metrics import BY_COLUMN
from nlitune.specs.spec import Parameters
from nlitune.storage.cells import CLAIM_ATTRIBUTES, read_cells
from nlitune.storage.curves import read_curve
from nlitune.storage.optuna_tables import read_parameters
from nlitune.storage.studies import read_one

SHOWN = (*BY_COLUMN, "best_epoch", "seconds", "weights")
"""The user attributes that a sampler sees of a finished trial. No test score is among them."""


@dataclass(frozen=True)
class Observation:
    """A cell that has been or is being tried."""

    cell: int
    parameters: Parameters
    state: str = "RUNNING"  # Optuna's; FAIL only once the cell will not be tried again
    value: float | None = None  # its objective, once it has a result
    steps: int = 0
    enqueued: Parameters | None = None  # the values that the user or a warm start fixed
    sampled_from: int = 0  # how many results its proposal had seen
    ended_after: int = 0  # how many results came before its own
    new_values: Sequence[float] = ()  # the objective at its last steps, as far as it was not known
    attributes: dict[str, Any] = field(default_factory=dict)  # those that are `SHOWN`

    @property
    def new_steps(self) -> Iterator[tuple[int, float]]:
        return enumerate(self.new_values, self.steps - len(self.new_values) + 1)


def read_history(
    connection: Connection, uuid: str, known_steps: Mapping[int, int] | None
) -> list[Observation]:
    """Each started cell, with its objective past `known_steps` unless that is None."""
    study = read_one(connection, uuid)
    column = study.spec.objective.column
    keys = (*CLAIM_ATTRIBUTES, *SHOWN, "sampled_from", "ended_after")
    points = read_parameters(connection, [study.id])
    history = []
    for cell in read_cells(connection, [study], keys)[study.id]:
        if not cell.attempts:
            continue
        trial, steps = cell.attempts[-1], cell.latest("steps", 0)
        known = steps if known_steps is None else known_steps.get(cell.index, 0)
        values = read_curve(connection, trial.id, known, steps)[column] if known < steps else ()
        history.append(
            Observation(
                cell=cell.index,
                parameters=points[trial.id],
                state=trial.state if cell.has_ended else "RUNNING",
                value=cell.latest(column) if cell.has_score else None,
                steps=steps,
                enqueued=cell.latest("enqueued"),
                sampled_from=cell.latest("sampled_from", 0),
                ended_after=cell.latest("ended_after", 0),
                new_values=list(values),
                attributes={key: trial.attributes[key] for key in SHOWN if key in trial.attributes},
            )
        )
    return history
