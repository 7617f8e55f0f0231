"""Resolving a new study, once, and finding the data of one that is stored."""

import inspect
import re
from collections.abc import Sequence

from pydantic import ValidationError

from nlitune.errors import InputUnavailableError, NlituneError
from nlitune.home import Home
from nlitune.models.classes import model_class, require_trusted
from nlitune.models.source import source_hash
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.loading import Catalog
from nlitune.specs.protocols import TrainingKeys
from nlitune.specs.spaces import Range
from nlitune.specs.spec import complaint
from nlitune.specs.study import ENCODER, SEARCHABLE, Embedded, StudySpec
from nlitune.workers.local import ChangedError, LocalStudy

_ALWAYS_TRAINING = {"learning_rate", "l2", "batch_size", "patience", "train_embeddings"}
_OF_THE_STUDY = {"dataset", "model", "embedding", "seed", "tag", "max_epochs"}


def resolve(
    draft: StudySpec, catalog: Catalog, home: Home, later: Sequence[DatasetSpec] = ()
) -> LocalStudy:
    """Add to a draft what its class and its data say. Then nothing of it depends on a name."""
    require_trusted(draft.base, catalog)
    model_axes = _model_axes(draft, catalog)
    spec = draft.but(
        base=draft.base.but(source=source_hash(draft.base)),
        model_axes=model_axes,
        take_none=_take_none(draft, model_axes),
        encoders={} if ENCODER in model_axes else _encoders(draft, catalog),
    )
    return with_data(spec, dataset_of(spec, catalog, home), catalog, home, later)


def with_data(
    spec: StudySpec,
    dataset: DatasetSpec,
    catalog: Catalog,
    home: Home,
    later: Sequence[DatasetSpec] = (),
) -> LocalStudy:
    """The study on whatever this dataset holds today."""
    check_space(spec)
    local = _local(spec, dataset, catalog, home)
    found = {}
    for name in local.embeddings:
        data = local.load(name, later)
        encoder = data.encoder.label if data.encoder else ""
        found[name] = Embedded(embedding=name, vectors=data.vectors_fingerprint, encoder=encoder)
    own = dict(found.get(spec.base.embedding, ())) if not spec.encoders else {}
    local.spec = spec.but(
        base=spec.base.but(corpus=data.corpus_fingerprint, **own),
        encoders=spec.encoders and spec.encoders | found,
        dataset_settings=dataset.settings,
    )
    return local


def locate(spec: StudySpec, catalog: Catalog, home: Home, *, heed_toml: bool) -> LocalStudy:
    """A stored study with the very data that it began with, or else a `ChangedError`.

    Unless `heed_toml`, the stored settings come first: others may give the same training pairs,
    and still read a new sentence in another way.
    """
    require_trusted(spec.base, catalog)
    readings = readings_of(spec, catalog, home)
    todays = readings[0]
    if not heed_toml:
        readings.insert(0, readings[-1].under(spec.dataset_settings))
    errors = {}
    for dataset in (each for at, each in enumerate(readings) if each not in readings[:at]):
        local = _local(spec, dataset, catalog, home)
        try:
            for config in spec.probes:
                local.data(config)
        except InputUnavailableError:
            raise
        except NlituneError as error:
            errors[readings.index(dataset)] = error
        else:
            return local
    raise errors[readings.index(todays)]


def readings_of(spec: StudySpec, catalog: Catalog, home: Home) -> list[DatasetSpec]:
    """A stored study's dataset: with the defaults that it began with, and then with today's."""
    today = dataset_of(spec, catalog, home)
    own = spec.frames.model_fields_set if spec.frames else catalog.own_keys("datasets", today.name)
    own = own | {key.removeprefix("dataset.") for key in spec.own_keys}
    defaults = {key: value for key, value in spec.dataset_settings.items() if key not in own}
    return [today.under(defaults), today]


def require_same_class(spec: StudySpec) -> None:
    """A study from before classes were hashed has nothing to compare."""
    if spec.base.source and spec.base.source != source_hash(spec.base):
        raise ChangedError(f'the code of the class "{spec.base.import_path}" differs')


def dataset_of(spec: StudySpec, catalog: Catalog, home: Home) -> DatasetSpec:
    """Where this machine has a study's pairs. Only the configuration says so, never a database."""
    return spec.frames.anchored(home.root) if spec.frames else catalog.datasets[spec.base.dataset]


def check_space(spec: StudySpec) -> None:
    """Refuse now a value that training would refuse in a trial."""
    for point in spec.space.probes():
        try:
            spec.config(point)
        except ValidationError as error:
            raise NlituneError(f"{_heading(spec)} {complaint(error)[1]}") from None


def _local(spec: StudySpec, dataset: DatasetSpec, catalog: Catalog, home: Home) -> LocalStudy:
    if not spec.base.premises:
        dataset = dataset.under({"premises": False})
    names = dict.fromkeys(config.embedding for config in spec.probes)
    found = {name: spec.given_embeddings.get(name) or catalog.embeddings[name] for name in names}
    return LocalStudy(spec, dataset, found, home)


def _model_axes(draft: StudySpec, catalog: Catalog) -> tuple[str, ...]:
    """A class gets each parameter that it names, unless the protocol in force reads it."""
    base, axes = draft.base, draft.space.axes
    named = set(inspect.signature(model_class(base)).parameters)
    for name in sorted(axes.keys() & _OF_THE_STUDY):
        hint = " Search train_epochs." if name == "max_epochs" else ""
        raise NlituneError(
            f'{_heading(draft)} cannot search "{name}": all trials of a study share it.{hint}'
        )
    named -= _ALWAYS_TRAINING
    if catalog.embeddings[base.embedding].kind == "encoder":
        named -= {ENCODER}
    if base.optimizer == "adamw":
        named -= {"weight_decay"}
    if not base.continuable:
        named -= {"warmup_ratio", "train_epochs"}
    return tuple(name for name in axes if name in named or name not in (*SEARCHABLE, ENCODER))


def _take_none(draft: StudySpec, model_axes: Sequence[str]) -> tuple[str, ...]:
    """Of the parameters that list `None`, those whose type allows it or is not declared."""
    declared = inspect.signature(model_class(draft.base)).parameters

    def takes_none(name: str) -> bool:
        if name not in model_axes:
            return name in TrainingKeys.model_fields and getattr(TrainingKeys(), name) is None
        if name not in declared or declared[name].default is None:
            return True
        return bool(re.search(r"None|Optional|Any|_empty", str(declared[name].annotation)))

    lists = {name: axis for name, axis in draft.space.axes.items() if isinstance(axis, tuple)}
    return tuple(name for name, axis in lists.items() if None in axis and takes_none(name))


def _encoders(draft: StudySpec, catalog: Catalog) -> dict[str, Embedded]:
    axis = draft.space.axes.get(ENCODER, ())
    if isinstance(axis, Range):
        raise NlituneError(f"{_heading(draft)} {ENCODER} must list embeddings by name.")
    names = list(map(str, axis))
    for name in names:
        if why := catalog.models[draft.base.model].mismatch(catalog.embeddings[name]):
            raise NlituneError(f"{_heading(draft)} {ENCODER}: {why}")
    return {name: Embedded(embedding=name, vectors="", encoder="") for name in names}


def _heading(spec: StudySpec) -> str:
    return "The space" if spec.space.inline else f"[spaces.{spec.space.name}]"
