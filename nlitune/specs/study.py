"""A study: a base configuration, a space over it, an objective, a sampler and a pruner."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field

from nlitune.metrics import METRICS, Metric
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.embeddings import EmbeddingSpec
from nlitune.specs.protocols import TrainingKeys
from nlitune.specs.spaces import Space
from nlitune.specs.spec import Count, Parameters, Spec, Table, digest
from nlitune.specs.trial import TrialConfig

SAMPLERS = ("grid", "tpe", "random", "gp", "cmaes", "qmc")
PRUNERS = ("none", "median", "halving", "hyperband")

ENCODER = "encoder"
"""The parameter whose values are embeddings."""

# A study's trials share the axis of their curves, and the way in which their epochs are chosen.
_SHARED = {"evaluations", "select", "max_epochs"}
SEARCHABLE = {key: key for key in (*TrainingKeys.model_fields, "precision") if key not in _SHARED}
SEARCHABLE["train_epochs"] = "max_epochs"
"""The field of a `TrialConfig` that a parameter sets, unless the model's class takes it."""


class Embedded(Spec):
    """The fields of a `TrialConfig` that follow from its embedding."""

    embedding: str
    vectors: str
    encoder: str


class StudySpec(Spec):
    """All that decides a study's results. The study stores it, and goes on from the stored one."""

    name: str  # only a label
    base_name: str  # DATASET-MODEL-EMBEDDING
    choices: Table = Field(default_factory=dict)  # the departures from defaults, which name it

    base: TrialConfig
    protocol: str  # the name of the training keys in `base`
    space: Space
    model_axes: tuple[str, ...] = ()  # the parameters that go to the model's class
    take_none: tuple[str, ...] = ()  # to any other parameter, `None` means its default
    encoders: dict[str, Embedded] = Field(default_factory=dict)  # if the space ranges over them
    metric: str = "loss"
    sampler: str = "grid"  # a built-in name, or the label of an Optuna object; so is `pruner`
    pruner: str = "none"

    dataset_settings: Table  # the dataset's keys, except for those that say where its files are
    frames: DatasetSpec | None = None  # pairs that were given in Python; paths are in the home
    given_embeddings: dict[str, EmbeddingSpec] = Field(default_factory=dict)  # that no TOML names
    own_keys: tuple[str, ...] = ()  # the `settings` that the user set, and no default

    keep_weights: Count | None = None  # of this many of its best trials; None keeps all
    by_tune: bool = False  # `tune` enqueues each of its trials, and tests only the winner
    confirms: str = ""  # the study whose winner this one repeats
    warm_start: str = ""  # a hash of the names of the studies that `first_points` come from
    first_points: tuple[Parameters, ...] = ()

    def config(self, point: Parameters) -> TrialConfig:
        """The configuration of the trial at a point of the space."""
        point = dict(point)
        embedded = dict(self.encoders[str(point.pop(ENCODER))]) if self.encoders else {}
        given = self._given(point)
        arguments = {name: given[name] for name in given if name in self.model_axes}
        keys = {SEARCHABLE[name]: given[name] for name in given if name not in arguments}
        return self.base.but(
            **keys, **embedded, arguments=self.base.arguments | arguments, point=point
        )

    def at(self, point: Parameters) -> Self:
        """The study of just the trial at this point."""
        search = {"sampler": "grid", "pruner": "none", "warm_start": "", "first_points": ()}
        return self.but(space=Space.from_python(point), by_tune=False, **search)

    def training_keys(self, point: Parameters) -> TrainingKeys:
        """Those of `config`, quickly and unchecked, for an estimate of a trial's length."""
        names = self._given(point).keys() & SEARCHABLE.keys() - {*self.model_axes}
        return self.base.model_copy(update={SEARCHABLE[name]: point[name] for name in names})

    def _given(self, point: Parameters) -> Parameters:
        return {name: v for name, v in point.items() if v is not None or name in self.take_none}

    def but(self, **changes: Any) -> Self:
        """The same with some parts replaced. Each part has checked itself."""
        return self.model_copy(update=changes)

    @property
    def is_draft(self) -> bool:
        """Whether it has yet to be resolved, and knows its data only by name."""
        return not self.base.corpus

    @property
    def probes(self) -> list[TrialConfig]:
        """A few configurations that between them hold every extreme of the space."""
        return [self.config(point) for point in self.space.probes() or [{}]]

    @property
    def only_trial(self) -> TrialConfig:
        """The configuration of a study that `at` has made."""
        (config,) = self.probes
        return config

    @property
    def objective(self) -> Metric:
        """It feeds the pruner, is Optuna's value, and names the winner."""
        return METRICS[self.metric]

    @property
    def embedding(self) -> str:
        return "+".join(self.encoders) or self.base.embedding

    @property
    def needs_python(self) -> bool:
        """Whether it takes a sampler or pruner object, which only its own program has."""
        return self.sampler not in SAMPLERS or self.pruner not in PRUNERS

    @property
    def data_fingerprint(self) -> str:
        vectors = [each.vectors for each in self.encoders.values()]
        return f"{self.base.corpus}-{digest(vectors, 16) if vectors else self.base.vectors}"

    @property
    def fingerprint(self) -> str:
        """Tells apart two spaces, or two protocols, that went by one name at different times."""
        keys = self.base.model_dump(include={*TrainingKeys.model_fields}, exclude_defaults=True)
        space = self.space.model_dump_json(exclude_defaults=True)
        # The letter keeps a spreadsheet from reading the digits as a number.
        return "s" + digest([space, self.protocol, keys], 8)

    @property
    def config_fingerprint(self) -> str:
        """Of all that decides a trial's result, but for its seed and its point."""
        given = {SEARCHABLE.get(name) for name in self.space.axes if name not in self.model_axes}
        fixed = {key: to for key, to in self.base.arguments.items() if key not in self.model_axes}
        base = self.base.model_dump(mode="json", exclude_defaults=True) | {"arguments": fixed}
        return "c" + digest({key: base[key] for key in base.keys() - given - {"seed"}}, 12)

    @property
    def settings(self) -> dict[str, Any]:
        """What a name, its options and the TOML files say of its trials, each under one key."""
        stored = self.model_dump(mode="json")
        base, space = stored["base"], stored["space"]
        named = ("dataset", "model", "embedding", "reads", "seed", "precision", "tag", "premises")
        search = ("metric", "sampler", "pruner", "confirms", "warm_start")
        return {
            **{key: base[key] for key in named},
            **{key: stored[key] for key in search},
            "model.class": base["import_path"],
            **dict(_under("model.options", base["arguments"])),
            **dict(_under("protocol", {"name": self.protocol} | self.base.training_keys)),
            **dict(_under("space", {"name": space["name"]} | space["axes"])),
        }

    def differences(self, other: "StudySpec") -> dict[str, tuple[Any, Any]]:
        """Each of the `settings` that differs, with its value here and in `other`."""
        here, there = self.settings, other.settings
        pairs = {key: (here.get(key), there.get(key)) for key in sorted(here | there)}
        return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _under(heading: str, table: Table) -> Iterator[tuple[str, Any]]:
    return ((f"{heading}.{key}", value) for key, value in table.items())
