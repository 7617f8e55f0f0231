"""From the user's `--study` patterns to the studies to run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from sqlalchemy import Connection

from nlitune.errors import NlituneError, require_whole
from nlitune.home import Home
from nlitune.results.loading import results_of
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.loading import Catalog, Section
from nlitune.specs.names import Choices, base_names, misspelt_suffix, named, resolve
from nlitune.specs.patterns import is_glob
from nlitune.specs.spaces import MOST_CELLS
from nlitune.specs.spec import digest
from nlitune.specs.study import StudySpec
from nlitune.storage.cells import is_complete, read_cells
from nlitune.storage.studies import Study, read_studies, select


@dataclass(frozen=True)
class Request:
    """What the user asked to have run."""

    patterns: Sequence[str]
    choices: Choices = field(default_factory=Choices)
    trials: int | None = None
    seeds: int = 1
    warm_start: Sequence[str] = ()
    frames: Mapping[str, DatasetSpec] = field(default_factory=dict)  # by dataset

    def __post_init__(self) -> None:
        require_whole(1, "trials", self.trials, most=MOST_CELLS)
        require_whole(1, "seeds", self.seeds, most=1000)
        if not self.patterns:
            raise NlituneError("Name a study with --study. `nlitune list` shows what can be run.")


@dataclass(frozen=True)
class Wanted:
    """A study that the user asked for."""

    name: str
    spec: StudySpec
    by_name: bool = True  # and not by a glob or group, under which missing inputs only skip it


def select_to_run(
    connection: Connection | None, catalog: Catalog, home: Home, request: Request
) -> list[Wanted]:
    """Expand the patterns, in order, and repeat each study for `seeds` consecutive seeds."""
    stored = {study.name: study for study in (read_studies(connection) if connection else ())}
    catalog = _with_inline_parts(catalog, home, stored, request)
    wanted: dict[str, Wanted] = {}
    for pattern in request.patterns:
        for name in _expand(catalog, stored, pattern):
            first = _resolve(catalog, stored, name, request.choices)
            if request.warm_start:
                spec = _warm(connection, catalog, stored, first.spec, request.warm_start)
                first = _label(catalog, stored, spec)
            seeds = range(first.spec.seed + 1, first.spec.seed + request.seeds)
            repeats = (first.spec.model_copy(update={"seed": seed}) for seed in seeds)
            for each in (first, *(_label(catalog, stored, spec) for spec in repeats)):
                spec = _with_stored_parts(each.spec, stored.get(each.name), request)
                wanted.setdefault(each.name, Wanted(each.name, spec, by_name=name == pattern))
    for unused in request.frames.keys() - {each.spec.dataset for each in wanted.values()}:
        example = next(iter(wanted.values())).spec.base_name.partition("-")[2]
        raise NlituneError(
            f'No selected study trains on the dataset "{unused}". A study\'s name begins with its '
            f'dataset, as in "{unused}-{example}".'
        )
    return list(wanted.values())


def with_local_model(catalog: Catalog, spec: StudySpec) -> StudySpec:
    """Code is imported only where this machine's configuration names it, never the database."""
    return spec.model_copy(update={"model": catalog.models[spec.model.name]})


def _with_inline_parts(
    catalog: Catalog, home: Home, stored: Mapping[str, Study], request: Request
) -> Catalog:
    """The catalog, with the datasets and spaces that this call or an earlier one gave in Python."""
    specs = [study.settings for study in stored.values()]
    frames = {s.dataset: s.frames for s in specs if s.frames and s.dataset not in catalog.datasets}
    spaces = {spec.space.name: spec.space for spec in specs if spec.space.inline}
    catalog = replace(catalog, spaces=Section("space", catalog.spaces | spaces))
    return catalog.with_frames({**frames, **request.frames}, home)


def _with_stored_parts(spec: StudySpec, study: Study | None, request: Request) -> StudySpec:
    """A study that exists keeps its warm start's points, and its pairs unless others are given."""
    if study is None:
        return spec
    kept = {"first_points"}
    if study.settings.frames and spec.dataset not in request.frames:
        kept |= {"frames", "language"}
    return spec.model_copy(update={key: getattr(study.settings, key) for key in kept})


def _expand(catalog: Catalog, stored: Mapping[str, Study], pattern: str) -> Iterator[str]:
    base, dot, suffixes = pattern.partition(".")
    if pattern in stored or not (is_glob(pattern) or base in catalog.groups):
        yield pattern
        return
    if is_glob(suffixes):  # variants cannot be listed, so only those that exist can match
        names = [name for name in stored if fnmatchcase(name, pattern)]
    elif base in catalog.groups:
        names = [name + dot + suffixes for name in catalog.groups[base].studies]
    else:
        names = [name + dot + suffixes for name in base_names(catalog) if fnmatchcase(name, base)]
    if not names:
        raise NlituneError(f'No study matches "{pattern}". `nlitune list` shows what can be run.')
    yield from names


def _resolve(catalog: Catalog, stored: Mapping[str, Study], name: str, options: Choices) -> Wanted:
    study = stored.get(name)
    if study and not _is_defined(catalog, study):
        given, spec = options.given(), study.settings
        if changed := [key for key in given if given[key] != getattr(spec, key, None)]:
            raise NlituneError(
                f'Study "{name}" runs with its stored settings, which these options would change: '
                f"{', '.join(changed)}. Drop them, or name {spec.base_name}."
            )
        return Wanted(name, with_local_model(catalog, spec))
    spec = resolve(catalog, name, options, tags=[study.settings.tag] if study else [])
    if not study and not options.tag and (meant := misspelt_suffix(catalog, spec.tag)):
        raise NlituneError(
            f'In "{name}", did you mean ".{meant}"? To use "{spec.tag}" as a tag, give it '
            "with --tag."
        )
    return _label(catalog, stored, spec)


def _label(catalog: Catalog, stored: Mapping[str, Study], spec: StudySpec) -> Wanted:
    """The spec under its name, which leaves to a stored study any word that it has as its tag."""
    spec = named(catalog, spec)
    if study := stored.get(spec.name):
        spec = named(catalog, spec, tags=[study.settings.tag])
    return Wanted(spec.name, spec)


def _is_defined(catalog: Catalog, study: Study) -> bool:
    """Whether a study's name says all that it is: not after a renaming, say."""
    spec = study.settings
    return (
        study.name == spec.name
        and not (spec.needs_python or spec.warm_start or spec.confirms)
        and spec.model.name in catalog.models
        and spec.space.name in catalog.spaces
        and spec.protocol.name in catalog.protocols
    )


def _warm(
    connection: Connection | None,
    catalog: Catalog,
    stored: Mapping[str, Study],
    spec: StudySpec,
    patterns: Sequence[str],
) -> StudySpec:
    """The spec with the best points of the finished searches on other datasets that match."""
    from nlitune.search.warm_start import first_points  # SciPy is slow to import

    matching = select(list(stored.values()), patterns, catalog)
    others = [s for s in matching if s.settings.dataset != spec.dataset and not s.settings.confirms]
    cells = read_cells(connection, others) if connection else {}
    sources = [study for study in others if is_complete(study, cells[study.id])]
    if not (sources and connection):
        raise NlituneError(
            f"--warm-start {' '.join(patterns)} matches no finished search on a dataset other "
            f'than "{spec.dataset}". `nlitune status` shows which studies are done.'
        )
    trials = results_of(connection, sources).trials
    points = first_points(trials, spec.space, grid=spec.sampler == "grid")
    mark = digest([study.name for study in sources])
    return spec.model_copy(update={"warm_start": mark, "first_points": tuple(points)})
