"""The training keys: how a trial trains, stops and chooses its epoch. A protocol names a set."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from nlitune.errors import suggest
from nlitune.metrics import BY_COLUMN
from nlitune.specs.spec import Count, Spec

Amount = Annotated[float, Field(strict=True, ge=0)]

TRANSFORMER_KEYS = ("head", "layer_decay", "lora_rank")


class TrainingKeys(Spec):
    """The defaults are the thesis's. They never change, since a trial key leaves them out."""

    learning_rate: Amount = 1e-3
    l2: Amount = 0.0  # so much of each weight is added to its gradient
    batch_size: Count = 64
    train_share: Annotated[float, Field(gt=0, le=1)] = 1.0  # of the training pairs
    batching: Literal["shuffled", "buckets"] = "shuffled"
    train_embeddings: StrictBool = False
    select: str = "dev_loss"  # the column of the curve whose best value chooses the epoch
    # "patience": `patience` epochs pass without a better `select` score.
    # "train_loss": the training loss gains at most `min_gain` over `patience` epochs.
    stop: Literal["patience", "train_loss"] = "patience"
    patience: Count = 500
    min_gain: Annotated[float, Field(ge=0)] = 0.0
    min_epochs: Count = 1
    max_epochs: Count | None = None
    optimizer: Literal["adam", "adamw"] = "adam"
    weight_decay: Amount = 0.0  # AdamW's
    # The learning rate rises from 0 for `warmup_ratio` of the updates, and is 0 again at the cap.
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup_ratio: Annotated[float, Field(strict=True, ge=0, lt=1)] = 0.0
    max_grad_norm: Annotated[float, Field(strict=True, gt=0)] | None = None
    evaluations: Annotated[int, Field(strict=True, ge=1, le=100)] = 1  # a curve's steps an epoch
    label_smoothing: Annotated[float, Field(strict=True, ge=0, lt=1)] = 0.0
    class_weights: Literal["none", "balanced"] = "none"

    head: Literal["keep", "new"] | None = None  # None keeps a checkpoint's if its labels allow
    # Each layer's learning rate is this share of that of the layer above.
    layer_decay: Annotated[float, Field(strict=True, gt=0, le=1)] = 1.0
    lora_rank: Annotated[int, Field(strict=True, ge=0, le=1024)] = 0  # 0 trains the whole matrices

    @field_validator("select")
    @classmethod
    def _known_metric(cls, column: str) -> str:
        if column not in BY_COLUMN:
            raise ValueError(f'select cannot be "{column}". {suggest(column, BY_COLUMN)}')
        return column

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
    def training_keys(self) -> dict[str, object]:
        return {key: getattr(self, key) for key in TrainingKeys.model_fields}

    @property
    def continuable(self) -> bool:
        """Whether a run to a lower epoch cap is the start of a run to a higher one."""
        return self.schedule == "constant"

    @property
    def least_epochs(self) -> int:
        """The fewest epochs that a trial runs, unless it is pruned or diverges."""
        least = max(self.min_epochs, self.patience + 1)
        return min(least, self.max_epochs or least)


class Protocol(TrainingKeys):
    """A `[protocols.NAME]` table."""

    name: str
