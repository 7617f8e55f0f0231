"""A study's identity, and the key under which its trials' results can be shared."""

from collections.abc import Iterator
from typing import Any

from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.loading import Catalog
from nlitune.specs.models import ModelSpec
from nlitune.specs.protocols import Protocol
from nlitune.specs.spaces import Space
from nlitune.specs.spec import Parameters, Spec, digest
from nlitune.specs.suffixes import PRUNERS, SAMPLERS

# A model's default space and protocol matter only through the ones that they select.
_NO_PART = {"space", "protocol", "keep_weights"}


class StudySpec(Spec):
    """All but the data that decides a study's results. A study stores it, so it is a format."""

    name: str  # only a label
    dataset: str
    language: str
    model: ModelSpec
    embedding: str
    sampler: str  # a built-in name, or the label of an Optuna object; so is `pruner`
    space: Space
    protocol: Protocol  # with the epoch cap applied
    pruner: str
    seed: int
    tag: str
    precision: str = "float32"
    frames: DatasetSpec | None = None  # pairs that were given in Python; paths are in the home
    premises: bool = True  # False trains on the hypotheses alone
    confirms: str = ""  # the study whose winner this one repeats
    warm_start: str = ""  # a hash of the names of the studies that `first_points` come from
    first_points: tuple[Parameters, ...] = ()

    @property
    def base_name(self) -> str:
        return f"{self.dataset}-{self.model.name}-{self.embedding}"

    @property
    def needs_python(self) -> bool:
        """Whether it takes a sampler or pruner object, which only its own program has."""
        return self.sampler not in SAMPLERS or self.pruner not in PRUNERS

    @property
    def fingerprint(self) -> str:
        """Tells apart two spaces, or two protocols, that went by one name at different times."""
        # Without defaults, so that a key added in a later release changes no fingerprint.
        space, protocol = (
            part.model_dump_json(exclude_defaults=True) for part in (self.space, self.protocol)
        )
        # The letter keeps a spreadsheet from reading the digits as a number.
        return "s" + digest(space + protocol, 8)

    def training_key(self, data_fingerprint: str) -> str:
        """A hash of all that decides a trial's curve, except for the trial's parameters.

        Names count, because they seed the weights. The cap on epochs only says where a curve is
        cut, unless a schedule depends on it.
        """
        left_out = {"name", "max_epochs"} if self.protocol.continuable else {"name"}
        protocol = self.protocol.model_dump(exclude_defaults=True, exclude=left_out)
        model = self.model.model_dump(mode="json", exclude_defaults=True, exclude=_NO_PART)
        inputs = (self.base_name, data_fingerprint, self.premises)
        return digest([*inputs, model, protocol, self.seed, self.tag, self.precision], 32)

    def dataset_in(self, catalog: Catalog, home: Home) -> DatasetSpec:
        """Where this machine has the study's pairs."""
        found = self.frames.anchored(home.root) if self.frames else catalog.datasets[self.dataset]
        return found if self.premises else found.model_copy(update={"premises": False})

    def differences(self, other: "StudySpec") -> dict[str, tuple[Any, Any]]:
        """Each setting that would change the results, with its value here and in `other`."""
        ignored: Any = dict.fromkeys(("name", "frames", "first_points"), True)
        ignored["model"] = _NO_PART
        here, there = (
            dict(_leaves(spec.model_dump(mode="json", by_alias=True, exclude=ignored)))
            for spec in (self, other)
        )
        pairs = {key: (here.get(key), there.get(key)) for key in sorted(here | there)}
        return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, prefix if key == "axes" else f"{prefix}{key}.")
        else:
            yield prefix + key, value
