"""The studies arranged as datasets × models × embeddings."""

from collections import defaultdict
from dataclasses import dataclass

from nlitune.analysis.setups import describe_setup
from nlitune.results.status import StudyStatus


@dataclass(frozen=True)
class Matrix:
    """The studies that ran alike. A place holds several if they differ by seed or by name."""

    setup: str
    datasets: list[str]
    rows: list[tuple[str, str]]  # (model, embedding)
    places: dict[tuple[str, str, str], list[StudyStatus]]  # by (dataset, model, embedding)


def matrices(studies: list[StudyStatus]) -> list[Matrix]:
    """One matrix for each setup, those that are running first, and then the latest."""
    setups: dict[str, dict[tuple[str, str, str], list[StudyStatus]]] = {}
    for status in sorted(studies, key=lambda each: (not each.workers, -each.study.id)):
        settings = status.study.settings
        name = describe_setup(
            settings.sampler,
            settings.space.name,
            settings.protocol.name,
            settings.pruner,
            settings.protocol.max_epochs,
            settings.tag,
        )
        place = (settings.dataset, settings.model.name, settings.embedding)
        setups.setdefault(name, defaultdict(list))[place].append(status)
    return [
        Matrix(
            name,
            sorted({place[0] for place in places}),
            sorted({place[1:] for place in places}),
            {place: sorted(here, key=lambda each: each.study.id) for place, here in places.items()},
        )
        for name, places in setups.items()
    ]
