"""Checkpoints that already know NLI: as a start, as a baseline, and as models in themselves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
from huggingface_hub import constants

import nlitune
from nlitune import NlituneError
from nlitune.home import Home
from nlitune.serving.folder import Destination
from nlitune.serving.untrained import save_untrained
from nlitune.specs.drafting import draft
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import Choices
from nlitune.training.networks import build_network
from nlitune.training.reference import predict_pairs
from nlitune.training.untrained import untrained_outputs
from nlitune.workers.resolving import resolve
from tests.encoders import write_encoder, write_project

OWN = ["NEUTRAL", "CONTRADICTION", "ENTAILMENT"]
FEVER = {"contradiction": "refutes", "entailment": "supports", "neutral": "not enough info"}
TWO = {"contradiction": "none", "entailment": "entailment", "neutral": "none"}
UNKNOWN = {"contradiction": "red", "entailment": "green", "neutral": "blue"}
STUDY = "signs-transformer-small.two"
BART = {"decoder_layers": 1, "decoder_attention_heads": 2, "eos_token_id": 2}


def project(names, architecture="bert", more=""):
    write_project(Path())
    write_encoder(Path("small"), architecture, labels=OWN, initializer_range=0.5)
    for split in ("train", "dev", "test"):
        pd.read_csv(f"{split}.csv").replace({"label": names}).to_csv(f"{split}.csv", index=False)
    Path("nlitune.toml").write_text(Path("nlitune.toml").read_text() + more)


def trial():
    catalog = load_catalog()
    spec = draft(catalog, "signs-transformer-small", Choices())
    local = resolve(spec, catalog, Home.locate())
    config = local.spec.probes[0]
    return local, config, local.data(config)


def pipeline(folder, split, names=None):
    """Each label's probability, by transformers alone."""
    classify = transformers.pipeline("text-classification", model=folder, top_k=None)
    rows = pd.read_csv(f"{split}.csv").itertuples()
    answers = classify([{"text": row.premise, "text_pair": row.hypothesis} for row in rows])
    table = pd.DataFrame(x | {"pair": at} for at, answer in enumerate(answers) for x in answer)
    table["label"] = table["label"].str.lower().replace(names or {})
    return table.pivot_table("score", "pair", "label", aggfunc="sum")


def accuracy(chances, split):
    return (chances.idxmax(axis=1) == pd.read_csv(f"{split}.csv")["label"]).mean()


@pytest.mark.parametrize("architecture", ["bert", "roberta", "deberta-v2"])
def test_a_kept_head_starts_with_the_checkpoints_answers_under_the_datas_names(architecture):
    project(FEVER, architecture)
    _, config, data = trial()

    def start(head=None, **arguments):
        network = build_network(config.but(head=head, arguments=arguments), data)
        assert network.get_submodule(network.output_layer).out_features == 3
        return np.exp(predict_pairs(network, data.dev.pairs))

    expected = pipeline("small", "dev", FEVER)[list(data.label_names)]
    np.testing.assert_allclose(start(), expected, atol=1e-4)
    np.testing.assert_allclose(start(head="keep", trained_layers=1), expected, atol=1e-4)
    assert not np.allclose(start(head="new"), expected, atol=0.05)


def test_unknown_labels_get_a_new_head_and_cannot_keep_the_old():
    project(UNKNOWN)
    _, config, data = trial()
    usual, new = (build_network(config.but(head=head), data) for head in (None, "new"))
    assert usual.network.classifier.weight.equal(new.network.classifier.weight)
    assert untrained_outputs(config, data, data.dev) is None
    with pytest.raises(NlituneError, match=r"has the labels NEUTRAL.*data has blue, green, red"):
        build_network(config.but(head="keep"), data)


@pytest.mark.parametrize("names", [FEVER, TWO], ids=["renamed", "folded"])
def test_the_untrained_checkpoint_is_scored_and_saved_in_the_datas_labels(names):
    project(names)
    local, config, data = trial()
    labels, expected = list(data.label_names), pipeline("small", "dev", names)
    found = np.exp(untrained_outputs(config, data, data.dev))
    np.testing.assert_allclose(found, expected[labels], atol=1e-4)
    for _ in range(2):
        save_untrained(Destination.checked("model", ("tune", "s", "signs"), False), local, config)
    answers = nlitune.load_model("model").predict_file("dev.csv")
    np.testing.assert_allclose(answers[[f"p_{x}" for x in labels]], found, atol=1e-4)
    np.testing.assert_allclose(pipeline("model", "dev")[labels], found, atol=1e-4)


def test_a_study_records_its_baseline_and_exports_two_plain_outputs(nlitune_cli):
    project(TWO, more="trained_layers = 1")
    summary = nlitune_cli("optimize", "--study", STUDY, "--max-epochs", 1).out
    trials = nlitune.load_trials()
    for split in ("dev", "test"):
        expected = accuracy(pipeline("small", split, TWO), split)
        assert trials[f"zero_shot_{split}_accuracy"].tolist() == pytest.approx([expected] * 2)
        assert f"untrained {expected:.1%}" in summary
    assert "not beaten" not in summary
    assert nlitune.compare().grid().rows[0][1].endswith("*")
    answers = nlitune.export(f"{STUDY}.e1", out="model").predict_file("dev.csv")
    assert transformers.AutoConfig.from_pretrained("model").id2label == {0: "entailment", 1: "none"}
    theirs = pipeline("model", "dev")
    np.testing.assert_allclose(answers[["p_entailment", "p_none"]], theirs, atol=1e-4)


def test_a_winner_that_is_worse_than_no_training_is_called_that(nlitune_cli):
    project(FEVER, more="[spaces.wild]\nlearning_rate = 30.0")
    result = nlitune_cli("optimize", "--study", "signs-transformer-small.wild.e1")
    assert "has not beaten the untrained checkpoint" in result.out


@pytest.mark.parametrize("names", [FEVER, TWO], ids=["renamed", "folded"])
def test_any_classifier_is_evaluated_with_no_map_and_lists_its_errors(names, nlitune_cli, caplog):
    caplog.set_level("INFO")
    project(names)
    chances = pipeline("small", "test", names)
    result = nlitune_cli("evaluate", "small", "signs", "--errors", "e.csv", "--format", "json")
    assert result.json["accuracy"] == pytest.approx(accuracy(chances, "test"))
    wrong = pd.read_csv("test.csv").assign(
        prediction=chances.idxmax(axis=1), confidence=chances.max(axis=1)
    )
    wrong = wrong.query("label != prediction").sort_values("confidence", ascending=False)
    pd.testing.assert_frame_equal(pd.read_csv("e.csv"), wrong.reset_index(drop=True), atol=1e-4)
    assert f"{30 - len(wrong)} of 30 labelled" in nlitune_cli("predict", "small", "test.csv").err
    assert "overwrite" in nlitune_cli("evaluate", "small", "test.csv", "--errors", "test.csv").err


def test_a_model_is_found_by_id_and_by_name_in_the_datasets_language(monkeypatch, tmp_path):
    project({}, more='[embeddings.mine.encoder]\nen = "a/b"\nother = "bare"')
    write_encoder(Path("bare"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    write_encoder(tmp_path / "models--a--b/snapshots" / ("1" * 40), "bart", labels=OWN, **BART)
    (tmp_path / "models--a--b/refs").mkdir()
    (tmp_path / "models--a--b/refs/main").write_text("1" * 40)
    model = nlitune.load_model("a/b")
    expected = pipeline(str(model.folder), "test")
    answers = model.predict_file("test.csv")
    np.testing.assert_allclose(answers[[f"p_{x}" for x in expected]], expected, atol=1e-4)
    odd = ["a cat", "a [SEP] dog", "the cat sits"]  # BART's own end of a sequence
    alone = pd.concat([model.predict(premise, "a") for premise in odd], ignore_index=True)
    pd.testing.assert_frame_equal(model.predict(odd, ["a"] * 3), alone, atol=1e-4)
    assert nlitune.evaluate("mine", "signs", language="pt").accuracy == accuracy(expected, "test")
    with pytest.raises(NlituneError, match="bare has no trained head"):
        nlitune.evaluate("mine", "test.csv", language="pt")
    with pytest.raises(NlituneError, match="small/slip is not a folder"):
        nlitune.load_model("small/slip")


@pytest.mark.parametrize("form", ["LABEL_{}", "{}"])
def test_a_classifier_with_numbers_for_labels_needs_a_map(form):
    project({"contradiction": "0", "entailment": "1", "neutral": "2"})
    labels = [form.format(number) for number in range(3)]
    write_encoder(Path("small"), labels=labels)
    with pytest.raises(NlituneError, match="--map"):
        nlitune.evaluate("small", "test.csv")
    assert nlitune.evaluate("small", "test.csv", map=dict(zip(labels, "210", strict=True))).pairs


def test_by_default_the_end_of_a_long_premise_is_read():
    write_encoder(Path("small"), labels=OWN, max_position_embeddings=512)
    premises = ["a cat " * 100 + end * 50 for end in ("dog ", "sits ")]
    answers = nlitune.load_model("small").predict(premises, ["the cat"] * 2)
    assert not answers["truncated"].any()
    assert answers["p_neutral"][0] != pytest.approx(answers["p_neutral"][1], abs=1e-4)


def test_an_nli_encoder_has_its_own_space_unless_the_user_names_another():
    def space(embedding, toml="", **choices):
        Path("nlitune.toml").write_text(toml)
        spec = draft(load_catalog(), f"sick-transformer-{embedding}", Choices(**choices))
        return spec.space.name, spec.name.partition(".")[2]

    assert space("nliminilm") == space("nlideberta") == ("toplayers", "")
    assert space("modernbert") == ("finetune", "")
    assert space("nliminilm", space="finetune") == ("finetune", "finetune")
    assert space("nliminilm", '[models.transformer]\nspace = "finetune"') == ("finetune", "")
    assert space("bert", '[embeddings.bert]\nspace = "toplayers"') == ("toplayers", "")
