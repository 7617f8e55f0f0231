"""Study names: from a name and some options to the settings, and back."""

import difflib
import re
from dataclasses import asdict, dataclass, replace
from typing import Any

from nlitune.errors import NlituneError, require_at_least, suggest
from nlitune.specs.loading import Catalog
from nlitune.specs.study import StudySpec
from nlitune.specs.suffixes import EPOCH_CAP, PRUNERS, SAMPLERS, SEED, reserved_kind


@dataclass(frozen=True)
class Choices:
    """What the user chose for a study, by option or by suffix. None leaves the default."""

    sampler: str | None = None
    space: str | None = None
    protocol: str | None = None
    pruner: str | None = None
    max_epochs: int | None = None
    seed: int | None = None
    tag: str | None = None

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


def base_names(catalog: Catalog) -> list[str]:
    """Every dataset × model × embedding that the catalog defines."""
    return [
        f"{dataset}-{model}-{embedding}"
        for dataset in catalog.datasets
        for model in catalog.models
        for embedding in catalog.embeddings
    ]


def resolve(catalog: Catalog, name: str, options: Choices) -> StudySpec:
    """The settings of the study that a name and some options describe together."""
    base, *suffixes = name.split(".")
    dataset, model_name, embedding = _split_base(catalog, base)
    choices = _combine(name, _read_suffixes(catalog, name, suffixes), options)
    _check(catalog, choices)

    model = catalog.models[model_name]
    sampler = choices.sampler or "grid"
    space = catalog.spaces[choices.space or model.space]
    protocol = catalog.protocols[choices.protocol or model.protocol]
    default_pruner = "median" if sampler == "tpe" else "none"
    pruner = choices.pruner or default_pruner
    cap = choices.max_epochs or protocol.max_epochs
    # A lone ".thesis" reads as the space, so a protocol that shares a space's name follows one.
    shadowed = protocol.name != model.protocol and protocol.name in catalog.spaces
    departures = [
        (sampler, sampler != "grid"),
        (space.name, space.name != model.space or shadowed),
        (protocol.name, protocol.name != model.protocol),
        (pruner, pruner != default_pruner),
        (f"e{cap}", cap != protocol.max_epochs),
        (f"seed{choices.seed}", bool(choices.seed)),
        (choices.tag or "", bool(choices.tag)),
    ]
    return StudySpec(
        name=".".join([base, *(suffix for suffix, departs in departures if departs)]),
        dataset=dataset,
        language=catalog.datasets[dataset].language,
        model=model,
        embedding=embedding,
        sampler=sampler,
        space=space,
        protocol=protocol.model_copy(update={"max_epochs": cap}),
        pruner=pruner,
        seed=choices.seed or 0,
        tag=choices.tag or "",
    )


def with_seed(catalog: Catalog, settings: StudySpec, seed: int) -> StudySpec:
    """The repeat of a study under another seed."""
    unseeded = re.sub(r"\.seed[0-9]+(?=\.|$)", "", settings.name)
    return resolve(catalog, unseeded, Choices(seed=seed))


def misspelt_suffix(catalog: Catalog, tag: str) -> str | None:
    """The suffix that a tag is so close to that it is probably a slip."""
    known = [*SAMPLERS, *PRUNERS, *catalog.spaces, *catalog.protocols]
    return next(iter(difflib.get_close_matches(tag, known, n=1, cutoff=0.8)), None)


def _split_base(catalog: Catalog, base: str) -> tuple[str, str, str]:
    names = base_names(catalog)
    if base not in names:
        nearest = difflib.get_close_matches(base, [*names, *catalog.groups], n=1)
        hint = f'Did you mean "{nearest[0]}"?' if nearest else "A name is DATASET-MODEL-EMBEDDING."
        raise NlituneError(f'There is no study "{base}". {hint} `nlitune list` shows the parts.')
    dataset, model, embedding = base.split("-")
    return dataset, model, embedding


def _read_suffixes(catalog: Catalog, name: str, suffixes: list[str]) -> Choices:
    words = list(suffixes)
    found: dict[str, Any] = {}
    listed = {
        "sampler": SAMPLERS,
        "space": tuple(catalog.spaces),
        "protocol": tuple(catalog.protocols),
        "pruner": PRUNERS,
    }
    for kind, known in listed.items():
        if words and words[0] in known:
            found[kind] = words.pop(0)
    for kind, pattern in (("max_epochs", EPOCH_CAP), ("seed", SEED)):
        if words and (number := pattern.fullmatch(words[0])):
            found[kind] = int(number[1])
            words.pop(0)
    if len(words) > 1 or (words and _suffix_kind(catalog, words[0])):
        nearest = misspelt_suffix(catalog, words[0])
        hint = f' Did you mean "{nearest}"?' if nearest not in (None, words[0]) else ""
        raise NlituneError(
            f'In "{name}", ".{words[0]}" is unknown or out of place.{hint} Suffixes come in the '
            "order sampler, space, protocol, pruner, epoch cap (e20), seed (seed1), tag."
        )
    return Choices(**found, tag=words[0] if words else None)


def _suffix_kind(catalog: Catalog, word: str) -> str | None:
    if word in catalog.spaces:
        return "a space"
    return "a protocol" if word in catalog.protocols else reserved_kind(word)


def _combine(name: str, written: Choices, options: Choices) -> Choices:
    for key, value in options.given().items():
        if written.given().get(key, value) != value:
            option = "--" + key.replace("_", "-")
            raise NlituneError(f'{option} {value} contradicts the name "{name}". Drop one of them.')
    return replace(written, **options.given())


def _check(catalog: Catalog, choices: Choices) -> None:
    for kind, known in (("sampler", SAMPLERS), ("pruner", PRUNERS)):
        if (word := getattr(choices, kind)) not in (None, *known):
            raise NlituneError(f'There is no {kind} "{word}". {suggest(word, known)}')
    require_at_least(1, "max_epochs", choices.max_epochs)
    require_at_least(0, "seed", choices.seed)
    if choices.tag is None:
        return
    if not re.fullmatch(r"\w[\w-]{0,99}", choices.tag):
        raise NlituneError(
            f'The tag "{choices.tag}" must be 1 to 100 letters, digits, underscores or hyphens.'
        )
    if reading := _suffix_kind(catalog, choices.tag):
        raise NlituneError(
            f'In a study\'s name, the tag "{choices.tag}" would read as {reading}. Choose another.'
        )
