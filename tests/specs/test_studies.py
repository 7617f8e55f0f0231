import itertools

import pytest

from nlitune import NlituneError
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import Choices, named, resolve
from nlitune.specs.study import StudySpec

BASE = "assin2-concat-fasttext"


@pytest.fixture
def catalog():
    return load_catalog()


@pytest.mark.parametrize(
    ("choices", "suffixes"),
    [
        (Choices("grid", "thesis", "thesis", "none", None, 0), ""),
        (Choices("tpe", None, "quick", "median", 20, 1, "mine"), ".tpe.quick.e20.seed1.mine"),
        (Choices(sampler="tpe", pruner="none"), ".tpe.none"),
        (Choices(protocol="quick", max_epochs=100), ".quick"),
        (Choices(protocol="calypso"), ".thesis.calypso"),
    ],
)
def test_only_departures_from_the_defaults_are_named(catalog, choices, suffixes):
    assert resolve(catalog, BASE, choices).name == BASE + suffixes


def test_every_name_reads_back_as_its_settings(catalog):
    ways = itertools.product(
        (None, "tpe"),
        (None, "thesis", "calypso"),
        (None, "thesis", "quick", "calypso"),
        (None, "none", "hyperband"),
        (None, 7),
        (None, 2),
        (None, "mine"),
    )
    for base, way in itertools.product((BASE, "sick-ebim-glove"), ways):
        settings = resolve(catalog, base, Choices(*way))
        assert resolve(catalog, settings.name, Choices()) == settings


def test_stored_settings_read_back_unchanged(catalog):
    for model in catalog.models:
        embedding = "minilm" if model == "transformer" else "glove"
        settings = resolve(catalog, f"sick-{model}-{embedding}", Choices())
        stored = StudySpec.model_validate_json(settings.model_dump_json(by_alias=True))
        assert stored.space == settings.space
        assert not stored.differences(settings)


def test_a_repeat_differs_by_its_seed_alone(catalog):
    settings = resolve(catalog, f"{BASE}.quick.seed3.seed3b", Choices())
    repeat = named(catalog, settings.model_copy(update={"seed": 4}))
    assert repeat.name == f"{BASE}.quick.seed4.seed3b"
    assert settings.differences(repeat) == {"seed": (3, 4)}


@pytest.mark.parametrize(
    ("name", "choices", "message"),
    [
        ("asin2-concat-fastext", Choices(), f'Did you mean "{BASE}"'),
        ("thesys", Choices(), 'Did you mean "thesis"'),
        (f"{BASE}.quick.tpe", Choices(), "out of place"),
        (f"{BASE}.quik.e5", Choices(), 'Did you mean "quick"'),
        (f"{BASE}.", Choices(), "tag"),
        (f"{BASE}.e0", Choices(), "at least 1"),
        (f"{BASE}.e5", Choices(max_epochs=6), "contradicts"),
        (BASE, Choices(sampler="tpee"), 'Did you mean "tpe"'),
        (BASE, Choices(protocol="quik"), 'Did you mean "quick"'),
        (BASE, Choices(tag="seed1"), "would read as a seed"),
        (BASE, Choices(tag="quick"), "would read as a protocol"),
        (BASE, Choices(tag="a.b"), "letters, digits"),
    ],
)
def test_a_bad_name_or_option_is_explained(catalog, name, choices, message):
    with pytest.raises(NlituneError, match=message):
        resolve(catalog, name, choices)
