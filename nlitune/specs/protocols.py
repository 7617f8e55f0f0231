"""Protocols: how a trial trains, stops and chooses its epoch."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from nlitune.specs.spec import Count, Parameters, Spec

OVERRIDABLE = frozenset({"batch_size", "patience", "train_embeddings"})
"""The protocol's keys that a space may set or search."""


class Protocol(Spec):
    """A `[protocols.NAME]` table. The defaults are the thesis's."""

    name: str
    batch_size: Count = 64
    batching: Literal["shuffled", "buckets"] = "shuffled"
    train_embeddings: StrictBool = False
    select: Literal["dev_loss", "dev_accuracy"] = "dev_loss"
    # "patience": `patience` epochs pass without a better `select` score.
    # "train_loss": the training loss gains at most `min_gain` over `patience` epochs.
    stop: Literal["patience", "train_loss"] = "patience"
    patience: Count = 500
    min_gain: Annotated[float, Field(ge=0)] = 0.0
    min_epochs: Count = 1
    max_epochs: Count | None = None

    def overridden_by(self, parameters: Parameters) -> "Protocol":
        """This protocol with the values that a trial's parameters set."""
        overrides = {key: parameters[key] for key in OVERRIDABLE & parameters.keys()}
        return Protocol.model_validate(self.model_dump() | overrides) if overrides else self

    @property
    def least_epochs(self) -> int:
        """The fewest epochs that a trial runs, unless it is pruned or diverges."""
        least = max(self.min_epochs, self.patience + 1)
        return min(least, self.max_epochs or least)
