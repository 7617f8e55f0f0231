"""Which of some existing studies a user's names, globs and groups stand for."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from nlitune.errors import NlituneError, suggest
from nlitune.specs.loading import Group


class OptunaStudy(Protocol):
    study_name: str


Patterns = str | OptunaStudy | Iterable[str | OptunaStudy] | None


class Named(NamedTuple):
    """A study's name, which a user may have changed, and its DATASET-MODEL-EMBEDDING."""

    name: str
    base: str


def name_of(study: object, argument: str = "study") -> str:
    """A study's name, from the name or from Optuna's object."""
    if not isinstance(name := getattr(study, "study_name", study), str):
        raise NlituneError(
            f'{argument} takes a name such as "sick-concat-glove", or an Optuna study such as '
            f"run.study, and no {type(study).__name__}."
        )
    return str(name)


def names_of(studies: object, argument: str = "studies") -> list[str]:
    """The same for none, one or many."""
    if isinstance(studies, Iterable) and not isinstance(studies, str):
        return [name_of(study, argument) for study in studies]
    return [] if studies is None else [name_of(studies, argument)]


def is_glob(pattern: str) -> bool:
    return any(symbol in pattern for symbol in "*?[")


def matching(
    studies: Collection[Named], patterns: Patterns, groups: Mapping[str, Group], where: str
) -> set[Named]:
    """All the studies for no pattern. `where` they are completes the error for one in vain."""
    chosen: set[Named] = set()
    for pattern in names_of(patterns) or ["*"]:
        found = [study for study in studies if study.name == pattern]
        found = found or [study for study in studies if _matches(study, pattern, groups)]
        if not found and pattern != "*":
            hint = suggest(pattern, {study.name for study in studies})
            raise NlituneError(f'No study {where} matches "{pattern}". {hint}')
        chosen.update(found)
    return chosen


def _matches(study: Named, pattern: str, groups: Mapping[str, Group]) -> bool:
    """A glob or a group with no suffix takes in every variant, as `optimize` may have run any."""
    base, dot, suffixes = pattern.partition(".")
    if base in groups:
        has_base = study.base in groups[base].studies
    else:
        has_base = is_glob(base) and fnmatchcase(study.base, base)
    has_suffixes = not dot or fnmatchcase(study.name.partition(".")[2], suffixes)
    return (has_base and has_suffixes) or fnmatchcase(study.name, pattern)
