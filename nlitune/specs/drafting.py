"""From the catalog and a user's choices to a study's spec.

It is a draft until `workers/resolving.py` has added what only the data and the class can say.
"""

from typing import Any

from nlitune.metrics import LOSS, METRICS
from nlitune.specs.loading import Catalog
from nlitune.specs.names import Choices, split_base
from nlitune.specs.spaces import Space
from nlitune.specs.study import StudySpec
from nlitune.specs.suffixes import label
from nlitune.specs.trial import TrialConfig

_OPEN_TO_DEFAULTS = ("protocol.", "space.", "model.options.")


def draft(catalog: Catalog, base_name: str, choices: Choices) -> StudySpec:
    """The study that these choices describe today."""
    choices.check(catalog)
    dataset, model_name, embedding = split_base(catalog, base_name)
    model = catalog.models[model_name]
    usual_space = _usual_space(catalog, model_name, embedding)
    given = choices.space or usual_space
    space = given if isinstance(given, Space) else catalog.spaces[given]
    protocol = catalog.protocols[choices.protocol or model.protocol]
    # A space from Python that is no grid gets Optuna's own default.
    sampler = choices.sampler or ("tpe" if space.inline and space.size is None else "grid")
    usual_pruner = "median" if sampler == "tpe" else "none"
    pruner, metric = choices.pruner or usual_pruner, choices.metric or LOSS.name
    keys: dict[str, Any] = protocol.training_keys | {
        "max_epochs": int(choices.max_epochs or 0) or protocol.max_epochs,
        "select": METRICS[metric].column if choices.metric else protocol.select,
        "precision": choices.precision or "float32",
    }
    base = TrialConfig(
        dataset=dataset,
        model=model_name,
        embedding=embedding,
        import_path=model.import_path,
        reads=model.reads,
        arguments=model.options,
        seed=int(choices.seed or 0),
        tag=choices.tag or "",
        **keys,
    )

    # A lone ".thesis" reads as the space, so a protocol that shares a space's name follows one.
    is_shadowed = protocol.name != model.protocol and protocol.name in catalog.spaces
    departures = {
        "sampler": sampler != "grid" and sampler,
        "space": (space.name != usual_space or is_shadowed) and space.name,
        "protocol": protocol.name != model.protocol and protocol.name,
        "pruner": pruner != usual_pruner and pruner,
        "metric": (metric != LOSS.name or base.select != protocol.select) and metric,
        "precision": base.precision != "float32" and base.precision,
        "max_epochs": base.max_epochs != protocol.max_epochs and base.max_epochs,
        "seed": base.seed,
        "tag": base.tag,
    }
    departures = {key: value for key, value in departures.items() if value}
    own = {
        "dataset": catalog.own_keys("datasets", dataset),
        "model.options": {*model.options} if catalog.own_keys("models", model_name) else set(),
        "protocol": catalog.own_keys("protocols", protocol.name),
        "space": catalog.own_keys("spaces", space.name),
    }
    for part in catalog.own_keys("models", model_name) & {"protocol", "space"}:
        own[part].add("name")
    if "space" in catalog.own_keys("embeddings", embedding):
        own["space"].add("name")
    return StudySpec(
        name=label(base_name, departures),
        base_name=base_name,
        choices=departures,
        base=base,
        protocol=protocol.name,
        space=space,
        metric=metric,
        sampler=sampler,
        pruner=pruner,
        dataset_settings=catalog.datasets[dataset].settings,
        frames=catalog.frames.get(dataset),
        own_keys=tuple(sorted(f"{part}.{key}" for part, keys in own.items() for key in keys)),
        keep_weights=model.keep_weights,
    )


def _usual_space(catalog: Catalog, model: str, embedding: str) -> str:
    """An encoder's own space goes before the model's, unless the user has chosen only that one."""
    spec = catalog.models[model]
    models, encoders = (
        "space" in catalog.own_keys(*entry)
        for entry in (("models", model), ("embeddings", embedding))
    )
    if spec.reads != "tokens" or (models and not encoders):
        return spec.space
    return catalog.embeddings[embedding].space or spec.space


def relabelled(spec: StudySpec, **choices: Any) -> StudySpec:
    """The spec under the name that it has with some more choices."""
    departures = {key: value for key, value in (spec.choices | choices).items() if value}
    return spec.but(choices=departures, name=label(spec.base_name, departures))


def conflicts(stored: StudySpec, today: StudySpec) -> list[str]:
    """In words, what the user now asks for that a stored study does not have.

    A built-in default that has changed is no conflict: the study keeps the one that it began with.
    """
    own = {*stored.own_keys, *today.own_keys}
    is_namesake = stored.choices != today.choices  # it was renamed, or its tag is another's word
    return [
        f"{key} was {was} and is now {now}"
        for key, (was, now) in stored.differences(today).items()
        if is_namesake or key in own or not key.startswith(_OPEN_TO_DEFAULTS)
    ]
