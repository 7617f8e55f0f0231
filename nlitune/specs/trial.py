"""A trial's configuration: all that decides its result."""

import math
from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from nlitune.errors import NlituneError
from nlitune.metrics import BY_COLUMN, Metric
from nlitune.specs.protocols import TRANSFORMER_KEYS, TrainingKeys
from nlitune.specs.spec import Parameters, digest

Precision = Literal["float32", "tf32", "bfloat16"]
PRECISIONS = get_args(Precision)

Family = Literal["vectors", "tokens", "text"]
"""What a model reads: word vectors, an encoder's tokens (the built-in transformer), or strings."""


class TrialConfig(TrainingKeys):
    """Training takes this, and the data that it names by content. Studies and models store it.

    A new field needs a default under which trials train as they did without it. Then every trial
    key stays as it is, and nothing that is stored needs a migration.
    """

    # The three names seed the random numbers.
    dataset: str
    model: str
    embedding: str

    corpus: str = ""  # a hash of each split's pairs and their words
    vectors: str = ""  # a hash of those words' vectors, or of the encoder and the text as written
    encoder: str = ""  # a pretrained one, as name@revision
    premises: bool = True  # False trains on the hypotheses alone
    folds: int = 1  # above 1, the training and dev pairs together are cross-validated

    import_path: str  # the model's class
    source: str = ""  # a hash of its code, if it is a user's
    reads: Family = "vectors"
    arguments: dict[str, Any] = Field(default_factory=dict)  # of its constructor

    point: Parameters = Field(default_factory=dict)  # what the space gave; it seeds the weights too
    seed: int = 0
    precision: Precision = "float32"
    tag: str = ""

    @model_validator(mode="after")
    def _check_family(self) -> Self:
        for key in TRANSFORMER_KEYS if self.reads != "tokens" else ():
            if getattr(self, key) != TrainingKeys.model_fields[key].default:
                raise NlituneError(
                    f'{key} is for the built-in transformer, and has no effect on "{self.model}".'
                )
        return self

    def but(self, **changes: Any) -> Self:
        """The same with some fields changed, and checked again."""
        return self.model_validate(dict(self) | changes)

    @property
    def key(self) -> str:
        """Trials with one key have one curve, whichever studies they are in.

        The cap on epochs only says where a curve is cut, unless a schedule depends on it.
        """
        cap = {"max_epochs"} if self.continuable else None
        return "t" + digest(self.model_dump(mode="json", exclude_defaults=True, exclude=cap), 15)

    @property
    def selector(self) -> Metric:
        """The metric that chooses the epoch."""
        return BY_COLUMN[self.select]

    @property
    def max_steps(self) -> float:
        """The length of its curve at the cap."""
        return self.evaluations * (self.max_epochs or math.inf)
