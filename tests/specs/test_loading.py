from pathlib import Path

import pytest

from nlitune import NlituneError
from nlitune.specs.loading import load_catalog


def load(text):
    Path("nlitune.toml").write_text(text)
    return load_catalog()


def test_the_built_ins_are_the_thesiss_experiment():
    catalog = load_catalog()
    assert len(set(catalog.groups["thesis"].studies)) == 36
    grid = catalog.spaces["thesis"].grid()
    assert grid["learning_rate"] == pytest.approx([1e-6 * 4**step for step in range(5)])
    assert grid["hidden_size"] == tuple(10 * 2**step for step in range(5))
    assert catalog.protocols["thesis"].least_epochs == 501
    assert catalog.protocols["quick"].least_epochs == 11


def test_the_users_keys_override_one_by_one():
    catalog = load("[protocols.quick]\npatience = 3\n[spaces.thesis]\nhidden_size = 7")
    assert (catalog.protocols["quick"].patience, catalog.protocols["quick"].max_epochs) == (3, 100)
    assert catalog.spaces["thesis"].size == 5


def test_paths_are_relative_to_the_file_that_names_them(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    config = tmp_path / "sub" / "mine.toml"
    config.write_bytes(b'\xef\xbb\xbf[datasets.mine]\r\nlanguage = "en"\r\nfile = "pairs.csv"\r\n')
    monkeypatch.setenv("NLITUNE_CONFIG", "sub/mine.toml")
    assert load_catalog().datasets["mine"].file.path == tmp_path / "sub" / "pairs.csv"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[protocols.a]\n\npatiense = 3", r'line 3.*"patiense"\. Did you mean "patience"'),
        ("[protocols.a]\npatience = 0", r"line 2.*patience = 0.*greater than or equal to 1"),
        ('[protocols.a]\npatience = "3"', "line 2.*integer"),
        ("[protocol.a]\npatience = 3", 'Did you mean "protocols"'),
        ("[protocols]\npatience = 3", r"\[protocols\.NAME\]"),
        ("[protocols.a]\npatience = = 3", "not valid TOML.*line 2"),
        ("[protocols.a]\npatience =\xa03", "line 2.*no-break space"),
        ("[protocols.a]\nselect = “dev_loss”", "line 2.*straight quotes"),
        ("[protocols.my-own]", "letters, digits and underscores"),
        ("[protocols.tpe]", "would read as a sampler"),
        ("[spaces.e20]", "would read as an epoch cap"),
        ("[spaces.a]\nx = []", "line 2.*x must be a value"),
        ("[spaces.a]\nx = [1, 1.0]", "twice"),
        ('[spaces.a]\nx = [1, "a"]', "mixes"),
        ("[spaces.a]\nx = [1.0, nan]", "finite"),
        ("[spaces.a]\n\nx = { low = 2, high = 1 }", "line 3.*must be below"),
        ("[spaces.a]\nx = { low = 0.0, high = 1.0, log = true }", "above 0"),
        ("[spaces.a]\nx = { low = 1, hihg = 2 }", 'Did you mean "high"'),
        ('[models.a]\nclass = "no colon"', "line 2.*package.module:Class"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(text, message):
    with pytest.raises(NlituneError, match=rf"nlitune\.toml.*{message}"):
        load(text)


def test_a_missing_configuration_is_named():
    with pytest.raises(NlituneError, match=r"absent\.toml"):
        load_catalog("absent.toml")
