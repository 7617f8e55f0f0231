"""A study's name: what a user's name and options choose, and the label that a study then gets."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nlitune.errors import NlituneError, require_whole, suggest
from nlitune.metrics import METRICS
from nlitune.specs.loading import Catalog
from nlitune.specs.spaces import Space
from nlitune.specs.spec import Table
from nlitune.specs.study import PRUNERS, SAMPLERS
from nlitune.specs.suffixes import EPOCH_CAP, SEED, reserved_kind
from nlitune.specs.trial import PRECISIONS


class ObjectLabel(str):
    """Stands for a sampler or pruner object, as in `GPSampler-3fa9c1`."""


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the user chose for a study, by option or by suffix. None leaves the default."""

    sampler: str | None = None
    space: str | Space | None = None
    protocol: str | None = None
    pruner: str | None = None
    metric: str | None = None
    precision: str | None = None
    max_epochs: int | None = None
    seed: int | None = None
    tag: str | None = None

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def beside(self, written: "Choices", name: str) -> "Choices":
        """These options together with what a name says, which they must not contradict."""
        for key, value in self.given().items():
            word = getattr(value, "name", value)
            if written.given().get(key, word) != word:
                option = f"--{key.replace('_', '-')} {word}"
                raise NlituneError(f'{option} contradicts the name "{name}". Drop one of them.')
        return replace(written, **self.given())

    def check(self, catalog: Catalog) -> None:
        for kind in ("protocol", "metric", "precision", "tag"):
            if not isinstance(word := getattr(self, kind), str | None):
                raise NlituneError(f"{kind} must be a name, not {word!r}.")
        for kind in ("sampler", "pruner", "metric", "precision"):
            word, known = getattr(self, kind), _words(catalog)[kind]
            if word not in (None, *known) and not isinstance(word, ObjectLabel):
                raise NlituneError(f'There is no {kind} "{word}". {suggest(word, known)}')
        require_whole(1, "max_epochs", self.max_epochs)
        require_whole(0, "seed", self.seed)
        if self.tag is None:
            return
        if not re.fullmatch(r"\w[\w-]{0,99}", self.tag):
            raise NlituneError(
                f'The tag "{self.tag}" must be 1 to 100 letters, digits, underscores or hyphens.'
            )
        if reading := _kind(catalog, self.tag):
            raise NlituneError(
                f'In a study\'s name, the tag "{self.tag}" would read as {reading}. Choose another.'
            )


def base_names(catalog: Catalog) -> list[str]:
    """Every dataset × model × embedding that the catalog defines, and that can work."""
    return [
        f"{dataset}-{model}-{embedding}"
        for dataset in catalog.datasets
        for model in catalog.models
        for embedding in catalog.embeddings
        if not catalog.models[model].mismatch(catalog.embeddings[embedding])
    ]


def read_name(catalog: Catalog, name: str) -> tuple[str, Choices]:
    """The DATASET-MODEL-EMBEDDING of a name that a user typed, and what its suffixes choose."""
    base_name, *left = name.split(".")
    split_base(catalog, base_name)
    found: Table = {}
    for kind, words in _words(catalog).items():
        if left and left[0] in words:
            found[kind] = left.pop(0)
    for kind, pattern in (("max_epochs", EPOCH_CAP), ("seed", SEED)):
        if left and (number := pattern.fullmatch(left[0])):
            found[kind] = int(number[1])
            left.pop(0)
    if len(left) > 1 or (left and (_kind(catalog, left[0]) or left[0] in METRICS)):
        nearest = misspelt_suffix(catalog, left[0])
        hint = f' Did you mean "{nearest}"?' if nearest not in (None, left[0]) else ""
        raise NlituneError(
            f'In "{name}", ".{left[0]}" is unknown or out of place.{hint} Suffixes come in the '
            "order sampler, space, protocol, pruner, metric, precision, epoch cap (e20), "
            "seed (seed1), tag."
        )
    return base_name, Choices(**found, tag=left[0] if left else None)


def split_base(catalog: Catalog, base: str) -> tuple[str, str, str]:
    dataset, model, embedding = (*base.split("-", 2), "", "")[:3]
    if dataset in catalog.datasets and model in catalog.models and embedding in catalog.embeddings:
        if why := catalog.models[model].mismatch(catalog.embeddings[embedding]):
            raise NlituneError(why)
        return dataset, model, embedding
    nearest = difflib.get_close_matches(base, [*base_names(catalog), *catalog.groups], n=1)
    hint = f'Did you mean "{nearest[0]}"?' if nearest else "A name is DATASET-MODEL-EMBEDDING."
    raise NlituneError(f'There is no study "{base}". {hint} `nlitune list` shows the parts.')


def misspelt_suffix(catalog: Catalog, tag: str) -> str | None:
    """The suffix that a tag is so close to that it is probably a slip."""
    known = [word for words in _words(catalog).values() for word in words]
    return next(iter(difflib.get_close_matches(tag, known, n=1, cutoff=0.8)), None)


def _kind(catalog: Catalog, word: str) -> str | None:
    """What a word is read as in a name, if that keeps it from being a tag."""
    kinds: dict[str, Collection[str]] = {
        "a space": catalog.spaces,
        "a protocol": catalog.protocols,
        "a precision": PRECISIONS,
    }
    return next((kind for kind, words in kinds.items() if word in words), reserved_kind(word))


def _words(catalog: Catalog) -> Mapping[str, Collection[str]]:
    """The suffixes that are words, in their order."""
    return {
        "sampler": SAMPLERS,
        "space": catalog.spaces,
        "protocol": catalog.protocols,
        "pruner": PRUNERS,
        "metric": METRICS,
        "precision": PRECISIONS,
    }
