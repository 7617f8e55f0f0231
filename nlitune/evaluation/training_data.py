"""Finding the dataset that a saved model was trained on, divided as it was then."""

from collections.abc import Iterator
from contextlib import closing, suppress

from nlitune.data.corpus import load_corpus_leniently
from nlitune.data.identity import KnownPairs, known_pairs
from nlitune.data.sources import dataset_availability
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.serving.manifest import Manifest
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.loading import Catalog
from nlitune.storage.connecting import open_database
from nlitune.storage.studies import read_by_uuid


def own_dataset(manifest: Manifest, catalog: Catalog, storage: str | None) -> DatasetSpec | None:
    """What the name of the model's dataset stands for, if it is known here.

    One that has changed will do only if it says itself which of its pairs are for testing.
    """
    readings = list(_readings(manifest, catalog, storage))
    if not readings:
        return None
    dataset = next((each for each in readings if _is_unchanged(each, manifest)), None)
    if dataset is None and not (readings[0].test or readings[0].split_column):
        load_corpus_leniently(readings[0], Home.locate())  # a file that is missing is the cause
        raise NlituneError(
            f'The pairs of "{manifest.config.dataset}", or their split, have changed since the '
            "model was trained, so today's test split may hold its training pairs. Put them back, "
            "or give a file of test pairs."
        )
    return (dataset or readings[0]).under({"premises": True})


def find_pairs(manifest: Manifest, catalog: Catalog, storage: str | None) -> KnownPairs | None:
    """For a folder that has no hashes of its own, from the very files. Downloads nothing."""
    home = Home.locate()
    for dataset in _readings(manifest, catalog, storage):
        is_at_hand = dataset_availability(dataset, home) in ("local", "downloaded")
        if is_at_hand and _is_unchanged(dataset, manifest):
            return known_pairs(dataset, home)
    return None


def _readings(manifest: Manifest, catalog: Catalog, storage: str | None) -> Iterator[DatasetSpec]:
    """A dataset that was given as DataFrames is known only to its study."""
    name, stored = manifest.config.dataset, manifest.dataset_settings
    with suppress(NlituneError), closing(open_database(storage)) as database:
        for study in database.read(read_by_uuid, [manifest.provenance.study_uuid]):
            if (frames := study.spec.frames) and frames.name == name:
                catalog = catalog.with_frames({name: frames}, Home.locate())
    if today := catalog.datasets.get(name):
        # A migrated folder has the defaults of its day, where the user's own keys may have applied.
        for left_out in ({"columns", "encoding"}, catalog.own_keys("datasets", name)):
            yield today.under({key: stored[key] for key in stored.keys() - left_out})


def _is_unchanged(dataset: DatasetSpec, manifest: Manifest) -> bool:
    try:
        return load_corpus_leniently(dataset, Home.locate()).fingerprint == manifest.config.corpus
    except NlituneError:
        return False
