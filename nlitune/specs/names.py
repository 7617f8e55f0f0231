"""From a name and some options to a `StudySpec`, and from a spec to its name."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nlitune.errors import NlituneError, require_whole, suggest
from nlitune.specs.loading import Catalog
from nlitune.specs.spaces import Space
from nlitune.specs.study import StudySpec
from nlitune.specs.suffixes import EPOCH_CAP, PRECISIONS, PRUNERS, SAMPLERS, SEED, reserved_kind


class ObjectLabel(str):
    """Stands for a sampler or pruner object, as in `GPSampler-3fa9c1`."""


@dataclass(frozen=True)
class Choices:
    """What the user chose for a study, by option or by suffix. None leaves the default."""

    sampler: str | None = None
    space: str | Space | None = None
    protocol: str | None = None
    pruner: str | None = None
    max_epochs: int | None = None
    seed: int | None = None
    tag: str | None = None
    precision: str | None = None

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


def base_names(catalog: Catalog) -> list[str]:
    """Every dataset × model × embedding that the catalog defines, and that can work."""
    return [
        f"{dataset}-{model}-{embedding}"
        for dataset in catalog.datasets
        for model in catalog.models
        for embedding in catalog.embeddings
        if not catalog.models[model].mismatch(catalog.embeddings[embedding])
    ]


def resolve(catalog: Catalog, name: str, options: Choices, tags: Collection[str] = ()) -> StudySpec:
    """The study that a name and some options describe together.

    `tags` are words that the user has as tags, whatever else they have come to mean.
    """
    base, *suffixes = name.split(".")
    dataset, model_name, embedding = _split_base(catalog, base)
    tags = {*tags, options.tag or ""}
    choices = _combine(name, _read_suffixes(catalog, name, suffixes, tags), options)
    _check(catalog, choices)

    model = catalog.models[model_name]
    given = choices.space or model.space
    space = given if isinstance(given, Space) else catalog.spaces[given]
    # A space from Python that is no grid gets Optuna's own default.
    sampler = choices.sampler or ("tpe" if space.inline and space.size is None else "grid")
    protocol = catalog.protocols[choices.protocol or model.protocol]
    cap = int(choices.max_epochs) if choices.max_epochs else protocol.max_epochs
    spec = StudySpec(
        name="",
        dataset=dataset,
        language=catalog.datasets[dataset].language,
        model=model,
        embedding=embedding,
        sampler=sampler,
        space=space,
        protocol=protocol.model_copy(update={"max_epochs": cap}),
        pruner=choices.pruner or _default_pruner(sampler),
        seed=choices.seed or 0,
        tag=choices.tag or "",
        precision=choices.precision or "float32",
        frames=catalog.frames.get(dataset),
    )
    return named(catalog, spec, tags)


def named(catalog: Catalog, spec: StudySpec, tags: Collection[str] = ()) -> StudySpec:
    """The spec under its name: the three parts, and a suffix for each departure from a default."""
    model, space, protocol = spec.model, spec.space.name, spec.protocol
    usual = catalog.protocols.get(protocol.name, protocol)
    # A lone ".thesis" reads as the space, so a protocol that shares a space's name follows one.
    shadowed = protocol.name != model.protocol and protocol.name in catalog.spaces
    departures = [
        ("sampler", spec.sampler, spec.sampler != "grid"),
        ("space", space, space != model.space or shadowed),
        ("protocol", protocol.name, protocol.name != model.protocol),
        ("pruner", spec.pruner, spec.pruner != _default_pruner(spec.sampler)),
        ("precision", spec.precision, spec.precision != "float32"),
        ("max_epochs", f"e{protocol.max_epochs}", protocol.max_epochs != usual.max_epochs),
        ("seed", f"seed{spec.seed}", bool(spec.seed)),
        ("warm_start", f"warm-{spec.warm_start}", bool(spec.warm_start)),
        ("tag", spec.tag, bool(spec.tag)),
    ]
    words = _words(catalog, {*tags, spec.tag})
    suffixes = [
        words.get(kind, {}).get(word, word) for kind, word, departs in departures if departs
    ]
    return spec.model_copy(update={"name": ".".join([spec.base_name, *suffixes])})


def misspelt_suffix(catalog: Catalog, tag: str) -> str | None:
    """The suffix that a tag is so close to that it is probably a slip."""
    known = [word for kind in _words(catalog).values() for word in kind if _kind(catalog, word)]
    return next(iter(difflib.get_close_matches(tag, known, n=1, cutoff=0.8)), None)


def _default_pruner(sampler: str) -> str:
    return "median" if sampler == "tpe" else "none"


def _kind(catalog: Catalog, word: str) -> str | None:
    """What a word is read as in a name, if that keeps it from being a tag."""
    if word in catalog.yielding:
        return None
    if word in catalog.spaces:
        return "a space"
    return "a protocol" if word in catalog.protocols else reserved_kind(word)


def _words(catalog: Catalog, tags: Collection[str] = ()) -> dict[str, dict[str, str]]:
    """Each kind's words, and how a name spells them: `sampler=gp` if `gp` is the user's word."""
    kinds: Mapping[str, Collection[str]] = {
        "sampler": SAMPLERS,
        "space": catalog.spaces,
        "protocol": catalog.protocols,
        "pruner": PRUNERS,
        "precision": PRECISIONS,
    }

    def spell(kind: str, word: str) -> str:
        if kind in ("space", "protocol"):
            is_taken = word in catalog.yielding and word in tags
        else:
            is_taken = not reserved_kind(word) and (word in tags or bool(_kind(catalog, word)))
        return f"{kind}={word}" if is_taken else word

    return {kind: {word: spell(kind, word) for word in words} for kind, words in kinds.items()}


def _split_base(catalog: Catalog, base: str) -> tuple[str, str, str]:
    dataset, model, embedding = (*base.split("-", 2), "", "")[:3]
    if dataset in catalog.datasets and model in catalog.models and embedding in catalog.embeddings:
        if why := catalog.models[model].mismatch(catalog.embeddings[embedding]):
            raise NlituneError(why)
        return dataset, model, embedding
    nearest = difflib.get_close_matches(base, [*base_names(catalog), *catalog.groups], n=1)
    hint = f'Did you mean "{nearest[0]}"?' if nearest else "A name is DATASET-MODEL-EMBEDDING."
    raise NlituneError(f'There is no study "{base}". {hint} `nlitune list` shows the parts.')


def _read_suffixes(
    catalog: Catalog, name: str, suffixes: list[str], tags: Collection[str]
) -> Choices:
    left = list(suffixes)
    found: dict[str, Any] = {}
    for kind, spellings in _words(catalog, tags).items():
        word = left[0].removeprefix(f"{kind}=") if left else ""
        if word in spellings and left[0] in (spellings[word], f"{kind}={word}"):
            found[kind] = word
            left.pop(0)
    for kind, pattern in (("max_epochs", EPOCH_CAP), ("seed", SEED)):
        if left and (number := pattern.fullmatch(left[0])):
            found[kind] = int(number[1])
            left.pop(0)
    if len(left) > 1 or (left and _kind(catalog, left[0])):
        nearest = misspelt_suffix(catalog, left[0])
        hint = f' Did you mean "{nearest}"?' if nearest not in (None, left[0]) else ""
        raise NlituneError(
            f'In "{name}", ".{left[0]}" is unknown or out of place.{hint} Suffixes come in the '
            "order sampler, space, protocol, pruner, precision, epoch cap (e20), seed (seed1), tag."
        )
    return Choices(**found, tag=left[0] if left else None)


def _combine(name: str, written: Choices, options: Choices) -> Choices:
    for key, value in options.given().items():
        if written.given().get(key, value) != value:
            option = f"--{key.replace('_', '-')} {getattr(value, 'name', value)}"
            raise NlituneError(f'{option} contradicts the name "{name}". Drop one of them.')
    return replace(written, **options.given())


def _check(catalog: Catalog, choices: Choices) -> None:
    for kind in ("protocol", "precision", "tag"):
        if not isinstance(word := getattr(choices, kind), str | None):
            raise NlituneError(f"{kind} must be a name, not {word!r}.")
    for kind, known in (("sampler", SAMPLERS), ("pruner", PRUNERS), ("precision", PRECISIONS)):
        word = getattr(choices, kind)
        if word not in (None, *known) and not isinstance(word, ObjectLabel):
            raise NlituneError(f'There is no {kind} "{word}". {suggest(word, known)}')
    require_whole(1, "max_epochs", choices.max_epochs)
    require_whole(0, "seed", choices.seed)
    if choices.tag is None:
        return
    if not re.fullmatch(r"\w[\w-]{0,99}", choices.tag):
        raise NlituneError(
            f'The tag "{choices.tag}" must be 1 to 100 letters, digits, underscores or hyphens.'
        )
    if reading := _kind(catalog, choices.tag):
        raise NlituneError(
            f'In a study\'s name, the tag "{choices.tag}" would read as {reading}. Choose another.'
        )
