import itertools
from pathlib import Path

import pytest

from nlitune import NlituneError
from nlitune.specs.drafting import conflicts, draft, relabelled
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import Choices, read_name
from nlitune.specs.study import StudySpec

BASE = "assin2-concat-fasttext"
ORDER = ("sampler", "space", "protocol", "pruner", "max_epochs", "seed", "tag", "metric")


def chosen(*values):
    return Choices(**dict(zip(ORDER, values, strict=False)))


def resolve(catalog, name, options):
    base_name, written = read_name(catalog, name)
    return draft(catalog, base_name, options.beside(written, name))


@pytest.fixture
def catalog():
    return load_catalog()


@pytest.mark.parametrize(
    ("choices", "suffixes"),
    [
        (chosen("grid", "thesis", "thesis", "none", None, 0), ""),
        (chosen("tpe", None, "quick", "median", 20, 1, "mine"), ".tpe.quick.e20.seed1.mine"),
        (Choices(sampler="tpe", pruner="none"), ".tpe.none"),
        (Choices(protocol="quick", max_epochs=100), ".quick"),
        (Choices(protocol="calypso"), ".thesis.calypso"),
        (Choices(metric="loss"), ""),
        (Choices(metric="f1", pruner="median", precision="tf32"), ".median.f1.tf32"),
        # CALYPSO chooses its epoch by accuracy, unless a metric is asked for.
        (Choices(protocol="calypso", metric="loss"), ".thesis.calypso.loss"),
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
        (None, "loss", "f1"),
    )
    for base, way in itertools.product((BASE, "sick-ebim-glove"), ways):
        settings = resolve(catalog, base, chosen(*way))
        assert resolve(catalog, settings.name, Choices()) == settings


def test_stored_settings_read_back_unchanged(catalog):
    for model in catalog.models:
        embedding = "minilm" if model == "transformer" else "glove"
        settings = resolve(catalog, f"sick-{model}-{embedding}", Choices())
        stored = StudySpec.model_validate_json(settings.model_dump_json())
        assert stored.space == settings.space
        assert not stored.differences(settings)


def test_a_repeat_differs_by_its_seed_alone(catalog):
    settings = resolve(catalog, f"{BASE}.quick.seed3.seed3b", Choices())
    repeat = relabelled(settings.but(base=settings.base.but(seed=4)), seed=4)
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
        (BASE, Choices(tag="gp"), "would read as a sampler"),
        (BASE, Choices(metric="F2"), "Choose from accuracy, f1, loss, mcc"),
        (BASE, Choices(tag="a.b"), "letters, digits"),
    ],
)
def test_a_bad_name_or_option_is_explained(catalog, name, choices, message):
    with pytest.raises(NlituneError, match=message):
        resolve(catalog, name, choices)


def test_a_key_that_the_user_sets_or_drops_is_a_conflict_and_a_new_default_is_none(catalog):
    usual = resolve(catalog, BASE, Choices())
    Path("nlitune.toml").write_text("[protocols.thesis]\nbatch_size = 8")
    own = resolve(load_catalog(), BASE, Choices())
    assert conflicts(usual, own) == ["protocol.batch_size was 64 and is now 8"]
    assert conflicts(own, usual) == ["protocol.batch_size was 8 and is now 64"]
    under_another_default = usual.but(base=usual.base.but(batch_size=32))
    assert conflicts(under_another_default, usual) == []


def test_a_trial_key_holds_all_but_a_cap_that_no_schedule_depends_on(catalog):
    config = resolve(catalog, BASE, Choices()).base
    changes = {"corpus": "a", "vectors": "a", "source": "a", "seed": 1, "tag": "a", "l2": 0.1}
    changes |= {"select": "dev_f1", "arguments": {"dropout": 0}, "precision": "tf32"}
    keys = {config.but(**{name: value}).key for name, value in changes.items()}
    assert len(keys - {config.key}) == len(changes)
    assert config.but(max_epochs=3).key == config.key
    assert len({config.but(schedule="linear", max_epochs=cap).key for cap in (3, 4)}) == 2
