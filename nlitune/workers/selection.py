"""From the user's `--study` patterns to the studies to run: stored ones, and drafts of new ones."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from sqlalchemy import Connection

from nlitune.errors import NlituneError, require_whole
from nlitune.home import Home
from nlitune.results.loading import results_of
from nlitune.results.ranking import dev_scores
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.drafting import conflicts, draft, relabelled
from nlitune.specs.loading import Catalog, Section
from nlitune.specs.names import Choices, base_names, misspelt_suffix, read_name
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
class Selected:
    """A study that the user asked for."""

    name: str  # in the database, where it may have been renamed
    spec: StudySpec
    by_name: bool = True  # and not by a glob or group, under which missing inputs only skip it


def select_to_run(
    connection: Connection | None, catalog: Catalog, home: Home, request: Request
) -> list[Selected]:
    """Expand the patterns, in order, and repeat each study for `seeds` consecutive seeds."""
    stored = {study.name: study for study in (read_studies(connection) if connection else ())}
    selected: dict[str, Selected] = {}
    for pattern in request.patterns:
        for name in _expand(_with_inline_parts(catalog, home, stored, request), stored, pattern):
            known = _with_inline_parts(catalog, home, stored, request, name)
            first = _asked_for(known, stored.get(name), name, request.choices)
            if request.warm_start:
                spec = _warm(connection, known, stored, first.spec, request.warm_start)
                first = Selected(spec.name, spec)
            if stored.keys().isdisjoint({name, first.name}):
                _require_one_frame(first.spec, stored, request)
            first = _as_stored(first, stored, request)
            for each in (
                first,
                *(_as_stored(s, stored, request) for s in _repeats(first, request)),
            ):
                selected.setdefault(each.name, replace(each, by_name=name == pattern))
    for unused in request.frames.keys() - {each.spec.base.dataset for each in selected.values()}:
        example = next(iter(selected.values())).spec.base_name.partition("-")[2]
        raise NlituneError(
            f'No selected study trains on the dataset "{unused}". A study\'s name begins with its '
            f'dataset, as in "{unused}-{example}".'
        )
    return list(selected.values())


def refusal(name: str, changes: Sequence[str]) -> NlituneError:
    """For trials that could not be compared with the ones that a study has."""
    return NlituneError(
        f'Study "{name}" was started with other settings or data: {"; ".join(changes)}. '
        "Put them back to continue it, or add --tag NAME to start a new study beside it."
    )


def _with_inline_parts(
    catalog: Catalog, home: Home, stored: Mapping[str, Study], request: Request, name: str = ""
) -> Catalog:
    """The catalog, with the datasets and spaces that this call or an earlier one gave in Python."""
    specs = [study.spec for study in stored.values()]
    frames = {s.base.dataset: s.frames for s in specs if s.frames}
    frames = {dataset: frames[dataset] for dataset in frames.keys() - catalog.datasets.keys()}
    if name in stored and (own := stored[name].spec.frames):
        frames[own.name] = own
    spaces = {spec.space.name: spec.space for spec in specs if spec.space.inline}
    catalog = replace(catalog, spaces=Section("space", catalog.spaces | spaces))
    return catalog.with_frames({**frames, **request.frames}, home)


def _require_one_frame(new: StudySpec, stored: Mapping[str, Study], request: Request) -> None:
    """A new study takes an earlier call's pairs by their name only if no others have had it."""
    dataset = new.base.dataset
    if not new.frames or dataset in request.frames:
        return
    for other in (s for s in stored.values() if s.spec.base.dataset == dataset):
        if other.spec.frames and other.spec.frames.sources != new.frames.sources:
            raise NlituneError(
                f'"{other.name}" and a later study were given different pairs as "{dataset}", so '
                f'"{new.name}" could mean either. Give its pairs in datasets={{"{dataset}": ...}}, '
                "or name the study to start from and give the changes as options."
            )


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


def _asked_for(catalog: Catalog, study: Study | None, name: str, options: Choices) -> Selected:
    """What a name and some options describe today. A stored study's name is never parsed."""
    if study is None:
        base_name, written = read_name(catalog, name)
        if written.tag and not options.tag and (meant := misspelt_suffix(catalog, written.tag)):
            raise NlituneError(
                f'In "{name}", did you mean ".{meant}"? To use "{written.tag}" as a tag, give it '
                "with --tag."
            )
    elif _is_in_catalog(catalog, study):
        base_name, written = study.spec.base_name, Choices(**study.spec.choices)
    else:
        _refuse_other_options(study, options)
        return Selected(name, study.spec)
    spec = draft(catalog, base_name, options.beside(written, name))
    return Selected(spec.name, spec)


def _is_in_catalog(catalog: Catalog, study: Study) -> bool:
    """Whether a study's choices still lead to its name: not after a renaming, say."""
    spec = study.spec
    if not (spec.warm_start or spec.confirms):
        with suppress(NlituneError):
            return draft(catalog, spec.base_name, Choices(**spec.choices)).name == study.name
    return False


def _refuse_other_options(study: Study, options: Choices) -> None:
    spec = study.spec
    has = spec.settings | {"space": spec.space.name, "protocol": spec.protocol}
    has["max_epochs"] = spec.base.max_epochs
    given = {key: getattr(value, "name", value) for key, value in options.given().items()}
    if changed := [key for key in given if given[key] != has[key]]:
        raise NlituneError(
            f'Study "{study.name}" runs with its stored settings, which these options would '
            f"change: {', '.join(changed)}. Drop them, or name {spec.base_name}."
        )


def _as_stored(asked: Selected, stored: Mapping[str, Study], request: Request) -> Selected:
    """A study that exists goes on from its stored spec, with its pairs unless others are given."""
    if not (study := stored.get(asked.name)):
        return asked
    spec = study.spec
    if changes := conflicts(spec, asked.spec):
        raise refusal(study.name, changes)
    return replace(asked, spec=spec.but(frames=request.frames.get(spec.base.dataset, spec.frames)))


def _repeats(first: Selected, request: Request) -> Iterator[Selected]:
    base = first.spec.base
    for seed in range(base.seed + 1, base.seed + request.seeds):
        spec = relabelled(first.spec.but(base=base.but(seed=seed)), seed=seed)
        yield Selected(spec.name, spec)


def _warm(
    connection: Connection | None,
    catalog: Catalog,
    stored: Mapping[str, Study],
    spec: StudySpec,
    patterns: Sequence[str],
) -> StudySpec:
    """The spec with the best points of the finished searches on other datasets that match."""
    from nlitune.search.warm_start import first_points  # SciPy is slow to import

    dataset, matching = spec.base.dataset, select(list(stored.values()), patterns, catalog)
    others = [s for s in matching if s.spec.base.dataset != dataset and not s.spec.confirms]
    cells = read_cells(connection, others) if connection else {}
    sources = [study for study in others if is_complete(study, cells[study.id])]
    if not (sources and connection):
        raise NlituneError(
            f"--warm-start {' '.join(patterns)} matches no finished search on a dataset other "
            f'than "{dataset}". `nlitune status` shows which studies are done.'
        )
    trials = results_of(connection, sources).trials
    points = first_points(
        trials.assign(dev_score=dev_scores), spec.space, grid=spec.sampler == "grid"
    )
    mark = digest([study.name for study in sources])
    return relabelled(spec.but(warm_start=mark, first_points=tuple(points)), warm_start=mark)
