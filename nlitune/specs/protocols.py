"""Protocols: how a trial trains, stops and chooses its epoch."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from nlitune.specs.sparse import SparseSpec
from nlitune.specs.spec import Count, Parameters, Table

OVERRIDABLE = frozenset({"batch_size", "patience", "train_embeddings"})
"""The keys that a space may set or search under any protocol."""


class Protocol(SparseSpec):
    """A `[protocols.NAME]` table. The defaults are the thesis's."""

    SPARSE = (
        "optimizer",
        "learning_rate",
        "weight_decay",
        "schedule",
        "warmup_ratio",
        "max_grad_norm",
        "evaluations",
    )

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
    optimizer: Literal["adam", "adamw"] = "adam"
    learning_rate: Annotated[float, Field(strict=True, gt=0)] = 1e-3  # where a space has none
    weight_decay: Annotated[float, Field(strict=True, ge=0)] = 0.0  # AdamW's
    # The learning rate rises from 0 for `warmup_ratio` of the steps, and is 0 again at the cap.
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup_ratio: Annotated[float, Field(strict=True, ge=0, lt=1)] = 0.0
    max_grad_norm: Annotated[float, Field(strict=True, gt=0)] | None = None
    evaluations: Annotated[int, Field(strict=True, ge=1, le=100)] = 1  # on dev, in each epoch

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.weight_decay and self.optimizer != "adamw":
            raise ValueError('weight_decay needs optimizer = "adamw". Under Adam, search l2.')
        if self.warmup_ratio and self.schedule == "constant":
            raise ValueError('warmup_ratio needs schedule = "linear" or "cosine".')
        if self.schedule != "constant" and not self.max_epochs:
            raise ValueError("schedule needs max_epochs, at which the learning rate reaches 0.")
        return self

    @property
    def searchable(self) -> dict[str, str]:
        """The parameters that override this protocol, each with the key that it sets.

        Without AdamW or a schedule, their parameters' names are free for a user's model.
        """
        keys = {key: key for key in OVERRIDABLE}
        if self.optimizer == "adamw":
            keys["weight_decay"] = "weight_decay"
        if self.schedule != "constant":
            keys |= {"warmup_ratio": "warmup_ratio", "train_epochs": "max_epochs"}
        return keys

    def overridden_by(self, parameters: Parameters) -> "Protocol":
        """This protocol with the values that a trial's parameters set."""
        overrides: Table = {
            key: parameters[name] for name, key in self.searchable.items() if name in parameters
        }
        return Protocol.model_validate(self.model_dump() | overrides) if overrides else self

    def in_evaluations(self) -> "Protocol":
        """This protocol with its lengths counted as a curve counts: in evaluations, not epochs."""
        if self.evaluations == 1:
            return self
        lengths = {key: getattr(self, key) for key in ("patience", "min_epochs", "max_epochs")}
        return self.model_copy(update={k: n and n * self.evaluations for k, n in lengths.items()})

    @property
    def continuable(self) -> bool:
        """Whether a run to a lower epoch cap is the start of a run to a higher one."""
        return self.schedule == "constant"

    @property
    def is_plain_adam(self) -> bool:
        """Whether it is Adam at a constant rate, unclipped, evaluated once an epoch."""
        return not self.model_dump(include=set(self.SPARSE))

    @property
    def least_epochs(self) -> int:
        """The fewest epochs that a trial runs, unless it is pruned or diverges."""
        least = max(self.min_epochs, self.patience + 1)
        return min(least, self.max_epochs or least)
