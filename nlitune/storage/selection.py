"""From the user's `--study` patterns to the studies to run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from nlitune.errors import NlituneError
from nlitune.specs.loading import Catalog
from nlitune.specs.names import Choices, base_names, misspelt_suffix, resolve, with_seed
from nlitune.specs.patterns import is_glob
from nlitune.specs.study import StudySpec
from nlitune.storage.studies import Study


@dataclass(frozen=True)
class Wanted:
    """A study that the user asked for."""

    name: str
    settings: StudySpec
    by_name: bool  # and not by a glob or group, under which missing inputs only skip it


def select_to_run(
    catalog: Catalog, stored: Sequence[Study], patterns: Sequence[str], options: Choices, seeds: int
) -> list[Wanted]:
    """Expand the patterns, in order, and repeat each study for `seeds` consecutive seeds."""
    existing = {study.name: study for study in stored}
    wanted: dict[str, Wanted] = {}
    for pattern in patterns:
        for name in _expand(catalog, existing, pattern):
            first = _resolve(catalog, existing.get(name), name, options, by_name=name == pattern)
            wanted.setdefault(first.name, first)
            for seed in range(first.settings.seed + 1, first.settings.seed + seeds):
                repeat = with_seed(catalog, first.settings, seed)
                wanted.setdefault(repeat.name, Wanted(repeat.name, repeat, first.by_name))
    return list(wanted.values())


def _expand(catalog: Catalog, existing: dict[str, Study], pattern: str) -> Iterator[str]:
    base, dot, suffixes = pattern.partition(".")
    if pattern in existing or not (is_glob(pattern) or base in catalog.groups):
        yield pattern
        return
    if is_glob(suffixes):  # variants cannot be listed, so only those that exist can match
        names = [name for name in existing if fnmatchcase(name, pattern)]
    elif base in catalog.groups:
        names = [name + dot + suffixes for name in catalog.groups[base].studies]
    else:
        names = [name + dot + suffixes for name in base_names(catalog) if fnmatchcase(name, base)]
    if not names:
        raise NlituneError(f'No study matches "{pattern}". `nlitune list` shows what can be run.')
    yield from names


def _resolve(
    catalog: Catalog, stored: Study | None, name: str, options: Choices, *, by_name: bool
) -> Wanted:
    if stored and not _is_defined(catalog, stored):
        if options.given():
            raise NlituneError(
                f'Study "{name}" runs with its stored settings, which these options would change: '
                f"{', '.join(options.given())}. Drop them, or name {stored.settings.base_name}."
            )
        return Wanted(name, _with_local_model(catalog, stored.settings), by_name)
    settings = resolve(catalog, name, options)
    if not stored and not options.tag and (meant := misspelt_suffix(catalog, settings.tag)):
        raise NlituneError(
            f'In "{name}", did you mean ".{meant}"? To use "{settings.tag}" as a tag, give it '
            "with --tag."
        )
    return Wanted(settings.name, settings, by_name)


def _is_defined(catalog: Catalog, study: Study) -> bool:
    """Whether the catalog still says what a study's name means: not after a renaming, say."""
    settings = study.settings
    return (
        study.name == settings.name
        and settings.model.name in catalog.models
        and settings.space.name in catalog.spaces
        and settings.protocol.name in catalog.protocols
    )


def _with_local_model(catalog: Catalog, settings: StudySpec) -> StudySpec:
    """Code is imported only where this machine's configuration names it, never the database."""
    return settings.model_copy(update={"model": catalog.models[settings.model.name]})
