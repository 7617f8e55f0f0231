import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nlitune
from nlitune import NlituneError
from nlitune.models.building import Classifier
from tests.serving.project import CONCAT, EBIM, OWN, edit

PAIR = ("A man is running in the park", "Someone is dozing")


@pytest.fixture
def model(project):
    nlitune.export(EBIM, out="model")
    return nlitune.load_model("model")


def test_there_is_a_row_for_each_pair_in_order(model, caplog):
    premises = [PAIR[0], "", "A gnu is a gnu", "Walrus!"]
    hypotheses = [PAIR[1], "?!", "A yak is dozing", "A boy is running outside"]
    table = model.predict(premises, hypotheses)
    assert table["premise"].tolist() == premises
    assert table["unknown_words"].tolist() == ["", "", "gnu yak", ""]
    assert "in 1 of 4 pairs: gnu, yak" in caplog.text
    assert "Pair 2 has a sentence with no word" in caplog.text
    alone = pd.concat(map(model.predict, premises, hypotheses), ignore_index=True)
    pd.testing.assert_frame_equal(table, alone, atol=1e-6)
    np.testing.assert_allclose(table["p_yes"] + table["p_no"], 1, atol=1e-6)
    assert (table["prediction"] == "yes").equals(table["p_yes"] > 0.5)
    assert list(model.predict([], [])) == list(table)


def test_a_new_word_changes_the_answer_and_an_unknown_one_is_a_zero_vector(model):
    walrus, gnu, yak = (
        model.predict(f"A {w}", "A man")["p_yes"].item() for w in ("walrus", "gnu", "yak")
    )
    assert gnu == yak != walrus


def test_a_long_pair_pads_no_other(model, monkeypatch):
    premises = ["A man is running", "a boy " * 200, "A girl is dozing"]
    expected = [model.predict(premise, PAIR[1])["p_yes"].item() for premise in premises]
    forward, shapes = Classifier.forward, []

    def watched(classifier, premise, hypothesis):
        shapes.append(premise[0].shape)
        return forward(classifier, premise, hypothesis)

    monkeypatch.setattr(Classifier, "forward", watched)
    assert model.predict(premises, [PAIR[1]] * 3)["p_yes"].tolist() == pytest.approx(expected)
    assert shapes == [(2, 4), (1, 400)]


def test_a_folder_of_format_1_still_gives_its_answers():
    """The folder, a small `calypso` trained on generated pairs, is never written again."""
    folder = Path(__file__).with_name("format1")
    recorded = pd.read_csv(folder / "answers.csv", keep_default_na=False)
    found = nlitune.load_model(folder).predict(recorded["premise"], recorded["hypothesis"])
    pd.testing.assert_frame_equal(found, recorded, atol=1e-5)


def test_the_result_keeps_the_index_of_a_series(model):
    pairs = pd.DataFrame([PAIR, PAIR[::-1]], index=[7, 3])
    assert model.predict(pairs[0], pairs[1])["premise"].to_dict() == pairs[0].to_dict()


def test_bad_sentences_are_named(model):
    for premises, hypotheses, message in [
        (["a", "b"], ["c"], "2 premises and 1 hypotheses"),
        (["a", float("nan")], ["b", "c"], "Pair 2: a sentence must be text, not nan"),
        (None, "a", "premises must be a sentence or a list"),
        ("a " * 20_000, "a", "Pair 1: A sentence has 20,000 words"),
    ]:
        with pytest.raises(NlituneError, match=message):
            model.predict(premises, hypotheses)


def test_loading_leaves_the_callers_random_stream_alone(model):
    before = torch.get_rng_state()
    nlitune.load_model("model").predict(*PAIR)
    assert torch.get_rng_state().equal(before)


def test_attention_has_a_row_for_each_premise_token(model):
    weights = model.attention("A man is a man.", "Someone is dozing")
    assert weights.index.tolist() == ["a", "man", "is", "a", "man"]
    assert weights.columns.tolist() == ["someone", "is", "dozing"]
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-6)
    assert model.attention("", "!").to_numpy().tolist() == [[1.0]]


@pytest.mark.parametrize("study", [CONCAT, OWN])
def test_a_model_without_attention_says_so(project, study):
    with pytest.raises(NlituneError, match="has no attention"):
        nlitune.export(study, out="model").attention(*PAIR)


def test_files_are_read_by_the_training_columns_the_usual_ones_or_those_given(model):
    for header, columns in [
        ("claim,sentence\n", None),
        ("Sentence2,Sentence1\n", None),
        ("b,a\n", {"premise": "a", "hypothesis": "b"}),
        ("", {"premise": 2, "hypothesis": 1}),
    ]:
        Path("new.csv").write_text(f"{header}{PAIR[1]},{PAIR[0]}\n")
        assert model.predict_file("new.csv", columns=columns).equals(model.predict(*PAIR))
    Path("new.csv").write_text("x,y\na,b\n")
    with pytest.raises(NlituneError, match=r'no column "sentence"'):
        model.predict_file("new.csv")
    with pytest.raises(NlituneError, match="Columns give premise"):
        model.predict_file("new.csv", columns={"premiss": "x"})
    with pytest.raises(NlituneError, match='encoding "latin-99" is unknown'):
        model.predict_file("new.csv", encoding="latin-99")


def test_no_row_of_a_file_is_dropped(model):
    Path("new.csv").write_text(
        "premise,hypothesis,label\na,b,Entailment\nc,d,-\ne,,-1\nNone,n/a,\n"
    )
    table = model.predict_file("new.csv")
    assert table["premise"].tolist() == ["a", "c", "e", "None"]
    assert table["label"].dropna().to_dict() == {0: "yes"}


def test_a_damaged_folder_is_named_for_what_it_is(model):
    def flip_a_bit(path):
        content = bytearray(path.read_bytes())
        content[-2] ^= 1
        path.write_bytes(content)

    for name, damage, message in [
        ("weights.safetensors", flip_a_bit, "weights.safetensors is damaged"),
        ("vectors.safetensors", flip_a_bit, "vectors.safetensors is damaged"),
        ("words.json", Path.unlink, "words.json is missing"),
        ("model.json", Path.unlink, "has no model.json"),
        ("model.json", lambda path: path.write_text("{"), "Cannot read"),
        ("model.json", lambda path: path.write_text("[]"), "not written by nlitune"),
        ("model.json", lambda path: edit(path, '"format": ', '"format": 9'), "Upgrade nlitune"),
        ("model.json", lambda path: edit(path, '"label_names"', '"x"'), "damaged at label_names"),
        ("model.json", lambda path: edit(path, 'size": 6', 'size": 7'), "weights do not fit"),
    ]:
        shutil.copytree("model", "copy", dirs_exist_ok=True)
        damage(Path("copy", name))
        with pytest.raises(NlituneError, match=message):
            nlitune.load_model("copy")


@pytest.mark.cuda
def test_a_gpu_gives_the_same_answers(model):
    on_gpu = nlitune.load_model("model", device="cuda")
    pd.testing.assert_frame_equal(on_gpu.predict(*PAIR), model.predict(*PAIR), atol=1e-3)
    pd.testing.assert_frame_equal(on_gpu.attention(*PAIR), model.attention(*PAIR), atol=1e-3)


class TestAUsersClass:
    @pytest.fixture
    def expected(self, project):
        table = nlitune.export(OWN, out="model").predict(*PAIR)
        del sys.modules["own_mean"]
        return table

    def test_it_loads_where_the_configuration_names_it(self, expected):
        assert nlitune.load_model("model").predict(*PAIR).equals(expected)

    def test_elsewhere_nothing_is_imported_without_consent(self, expected):
        Path("nlitune.toml").unlink()
        before = set(sys.modules)
        with pytest.raises(NlituneError, match=r"own_mean:Mean.*--trust-code"):
            nlitune.load_model("model")
        with pytest.raises(NlituneError, match="which this configuration does not name"):
            nlitune.export(OWN, out="again")
        assert not [name for name in set(sys.modules) - before if "own_" in name or "saved" in name]

    def test_a_configuration_inside_the_folder_is_no_consent(self, expected, monkeypatch):
        for name in ("nlitune.toml", "own_mean.py"):
            shutil.copy(name, "model")
        monkeypatch.chdir("model")
        with pytest.raises(NlituneError, match="--trust-code"):
            nlitune.load_model(".")

    def test_with_consent_the_folders_own_copy_runs(self, expected):
        Path("own_mean.py").unlink()
        assert nlitune.load_model("model", trust_code=True).predict(*PAIR).equals(expected)

    def test_export_notices_that_it_has_changed(self, project):
        edit(project / "own_mean.py", "sum(1) * hypothesis", "sum(1) - 3 * hypothesis")
        with pytest.raises(NlituneError, match='the code of the class "own_mean:Mean" differs'):
            nlitune.export(OWN, out="model")

    @pytest.mark.parametrize("has_hash", [True, False])
    def test_a_model_is_not_served_by_a_class_that_has_changed(self, expected, has_hash):
        def load_after(old, new):
            edit(Path("own_mean.py"), old, new)
            sys.modules.pop("own_mean", None)
            return nlitune.load_model("model")

        if not has_hash:
            edit(Path("model/model.json"), nlitune.load_model("model").manifest.config.source, "")
        assert load_after("class Mean", "# A remark.\nclass Mean").predict(*PAIR).equals(expected)
        with pytest.raises(NlituneError, match=r'"own_mean:Mean".*has changed.*--trust-code'):
            load_after("return self", "return 0 * self")
        assert nlitune.load_model("model", trust_code=True).predict(*PAIR).equals(expected)

    def test_the_folders_copy_does_not_run_on_a_module_that_has_changed(self, project):
        Path("own_scale.py").write_text("SCALE = 1\n")
        edit(Path("own_mean.py"), "from torch", "from own_scale import SCALE\nfrom torch")
        edit(Path("own_mean.py"), "return self", "return SCALE * self")
        saved = nlitune.retrain(OWN, out="model", max_epochs=1).predict(*PAIR)
        assert nlitune.load_model("model", trust_code=True).predict(*PAIR).equals(saved)
        Path("own_scale.py").write_text("SCALE = 0.0\n")
        for name in [name for name in sys.modules if name.startswith(("own_", "nlitune_saved"))]:
            del sys.modules[name]
        with pytest.raises(NlituneError, match="code of yours that it uses"):
            nlitune.load_model("model", trust_code=True)
