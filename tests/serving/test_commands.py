import csv
import io
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from nlitune.report.attention import attention_figure
from tests.serving.project import CONCAT, EBIM, winner_of

PAIR = ("--premise", "A man is running", "--hypothesis", "A gnu is dozing")


@pytest.fixture
def exported(project, nlitune_cli):
    outcome = nlitune_cli("export", "--study", EBIM, "--out", "model", "--vocabulary", "all")
    assert outcome.status == 0, outcome.err
    return outcome


def test_export_and_predict_state_the_recorded_accuracy(exported, nlitune_cli):
    accuracy = winner_of(EBIM)["test_accuracy"]
    assert f"test accuracy {accuracy:.1%}" in exported.out
    outcome = nlitune_cli("predict", "model", "test.csv", "--format", "json")
    assert f"Accuracy: {accuracy:.2%}" in outcome.err
    assert [row["premise"] for row in outcome.json] == pd.read_csv("test.csv")["sentence"].tolist()


def test_the_formats_agree_and_warnings_stay_off_standard_output(exported, nlitune_cli):
    as_json, as_csv, as_table = (
        nlitune_cli("predict", "model", *PAIR, "--format", kind)
        for kind in ("json", "csv", "table")
    )
    (row,) = as_json.json
    assert list(csv.DictReader(io.StringIO(as_csv.out))) == [{k: str(v) for k, v in row.items()}]
    assert f"{row['p_yes']:.3f}" in as_table.out
    assert row["unknown_words"] == "gnu"
    assert "vocabulary, in 1 of 1 pairs: gnu" in as_json.err


def test_a_users_text_stays_text(exported, nlitune_cli):
    pair = ("--premise", "=SUM(A1)", "--hypothesis", "[red]a\x1b[2Jb")
    assert "\n'=SUM(A1)," in nlitune_cli("predict", "model", *pair, "--format", "csv").out
    assert "[red]a [2Jb" in nlitune_cli("predict", "model", *pair).out


def test_labels_that_the_model_lacks_get_no_accuracy(exported, nlitune_cli):
    Path("new.tsv").write_text("a man\ta boy\t0\na girl\ta boy\t-1\n")
    columns = ("--premise-column", "1", "--hypothesis-column", "2", "--label-column", "3")
    outcome = nlitune_cli("predict", "model", "new.tsv", *columns, "--format", "json")
    assert [row["label"] for row in outcome.json] == ["0", None]
    assert "No accuracy is given" in outcome.err


def test_mistakes_get_one_message_and_no_rows(exported, nlitune_cli):
    nlitune_cli("export", "--study", CONCAT, "--out", "plain")
    for arguments, message in [
        (("model",), "Give either a FILE"),
        (("model", *PAIR[:2]), "Give either a FILE"),
        (("model", "test.csv", *PAIR), "Give either a FILE"),
        (("model", "absent.csv"), "absent.csv"),
        (("absent", *PAIR), "absent is not a folder"),
        (("model", *PAIR, "--heatmap", "test.csv"), "must end in .html"),
        (("model", "test.csv", "--heatmap", "a.html"), "shows one pair"),
        (("plain", *PAIR, "--heatmap", "a.html"), "has no attention"),
    ]:
        outcome = nlitune_cli("predict", *arguments)
        assert (outcome.status, outcome.out) == (1, "")
        assert message in outcome.err
    assert not Path("a.html").exists()


@pytest.mark.parametrize(("weight", "lowest"), [(0.6, 0), (-0.6, -1)])
def test_the_heatmaps_scale_is_signed_only_if_the_weights_are(weight, lowest):
    (heatmap,) = attention_figure(pd.DataFrame([[weight, 0.4]])).data
    assert (heatmap.zmin, heatmap.zmax, list(heatmap.z)) == (lowest, 1, [[weight, 0.4]])


@pytest.mark.browser
def test_the_heatmap_opens_offline_with_each_token_as_it_is(exported, nlitune_cli, chromium):
    assert nlitune_cli("predict", "model", *PAIR, "--heatmap", "pair.html").status == 0
    odd = ["a", "<b>a</b>", "a", "&amp;", "</script>", "2", "1"]
    figure = attention_figure(pd.DataFrame(0.5, index=odd, columns=odd[::-1]))
    figure.write_html("odd.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        for name, premise, hypothesis in [
            ("pair.html", ["a", "man", "is", "running"], ["a", "gnu", "is", "dozing"]),
            ("odd.html", odd, odd[::-1]),
        ]:
            page.goto(Path(name).absolute().as_uri())
            page.wait_for_selector(".hm image")
            assert page.locator(".ytick text").all_text_contents() == premise
            assert page.locator(".xtick text").all_text_contents() == hypothesis
