import csv
import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
import pytest

import nlitune
from nlitune.errors import NlituneError
from nlitune.latex import escape
from nlitune.report.schema import SCHEMAS
from nlitune.spreadsheet import write_csv
from tests.analysis.simulation import grid_trials, joined, random_points, realistic, rising
from tests.report.browser import drawn_figures, offline_page

MARKUP, FORMULA, SCRIPT = "<b>a&b_%</b>", "=1+1", "</script><i>"
BOARD = ["leaderboard", "differences", "costs"]
SIX = ["dataset", "model", "embedding", "learning_rate", "hidden_size", "test_accuracy"]


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    """A report in which every table has rows and every kind of figure is drawn."""
    shape = {"embeddings": ("e",), "epochs": 8}
    search = {"sampler": "random", "suffix": ".random", "points": random_points(12)}
    results = joined(
        realistic((MARKUP, FORMULA), ("calypso", SCRIPT), seeds=(0, 1), **shape),
        realistic((MARKUP, FORMULA), ("calypso",), ("e",), epochs=2, suffix=".e2"),
        realistic(("sick",), ("bow",), **shape, **search),
        realistic((MARKUP,), ("calypso",), **shape, **search),
    )
    return nlitune.analyze(
        results.trials,
        curves=results.curves,
        predictions=results.predictions,
        replay_seeds=1,
        out=tmp_path_factory.mktemp("report"),
    )


@pytest.fixture
def recorded():
    return pd.read_csv(Path(__file__).parents[2] / "studies" / "results" / "trials.csv")


def figures_in(report):
    found = re.findall(r'<script type="application/json">(.*?)</script>', report.read_text("utf-8"))
    return [json.loads(text) for text in found]


def test_every_table_is_a_dataframe_a_csv_file_and_a_latex_file(analysis):
    assert list(analysis.tables) == list(SCHEMAS)
    for name, table in analysis.tables.items():
        written = pd.read_csv(analysis.report.with_name(f"{name}.csv"))
        assert len(table) > 0, name
        assert (list(written), len(written)) == (list(table), len(table))
        for column in table.select_dtypes(float):
            pd.testing.assert_series_equal(written[column], table[column], check_dtype=False)

        assert analysis.report.with_name(f"{name}.tex").read_text("utf-8").isascii()


def test_every_table_fits_a_page_and_the_leaderboard_a_column(analysis, compiles):
    files = sorted(analysis.report.parent.glob("*.tex"))
    assert compiles("\n".join(file.read_text("utf-8") for file in files))
    leaderboard = analysis.report.with_name("leaderboard.tex").read_text("utf-8")
    assert "calypso-e" in leaderboard
    assert compiles(leaderboard, width=219)


def test_the_columns_that_scripts_rely_on(analysis):
    spearman, ranges = (list(analysis.tables[name])[:6] for name in ("spearman", "ranges"))
    assert spearman == ["dataset_a", "dataset_b", "model", "n", "rho", "p"]
    assert ranges == ["dataset", "model", "embedding", "worst", "best", "range"]


def test_names_stay_text_in_csv_and_latex(analysis):
    for path in analysis.report.parent.glob("*.csv"):
        with path.open(encoding="utf-8") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]
    assert f"'{FORMULA}," in analysis.report.with_name("ranges.csv").read_text()
    latex = analysis.report.with_name("ranges.tex").read_text()
    assert r"\textless{}b\textgreater{}a\&b\_\%\textless{}/b\textgreater{} & calypso" in latex
    assert escape(r"[\x~$#{}") == r"{[}\textbackslash{}x\textasciitilde{}\$\#\{\}"


def test_plotly_accepts_every_figure(analysis):
    kinds = {trace.type for spec in figures_in(analysis.report) for trace in go.Figure(spec).data}
    assert kinds == {"scatter", "heatmap", "parcats", "bar", "contour"}


def test_the_docs_name_every_table():
    manual = (Path(__file__).parents[2] / "docs" / "analysis.md").read_text("utf-8")
    assert [name for name in [*SCHEMAS, *BOARD] if f"| `{name}` |" not in manual] == []


@pytest.mark.browser
def test_the_page_in_a_browser(analysis, chromium):
    with offline_page(chromium) as page:
        page.goto(analysis.report.as_uri())
        answers = page.locator(".answer:visible")
        assert answers.count() == 3
        assert page.locator(".plot:visible, .table:visible").count() == 0
        for answer in answers.all():
            assert answer.locator("figure").count() == 1
            assert answer.locator(".caution").count() <= 1
            box = answer.bounding_box()
            assert box["y"] + box["height"] <= page.viewport_size["height"]
        assert page.locator(".heatmap:visible .won").count() == 2

        won = answers.first.inner_text()
        assert "learning_rate=" in won
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        page.keyboard.press("ArrowDown")
        assert page.url.endswith("#grid,space-thesis,protocol-thesis,cap-2")
        assert answers.first.inner_text() == won
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        table = page.locator("[data-table=range_summary]:visible")
        for kind, rows in (("CSV", "\n"), ("LaTeX", "\\\\\n")):
            with page.expect_download() as download:
                table.get_by_role("link", name=kind).click()
            text = download.value.path().read_text("utf-8")
            assert text.count(rows) == table.locator("tr").count() * max(1, text.count("toprule"))
        page.reload()
        assert "cap 2." in page.locator(".setup:visible .lead").inner_text()
        page.go_back()
        page.go_back()
        assert "cap 8." in page.locator(".setup:visible .lead").inner_text()
        assert page.locator("#setup option:checked").inner_text() == "grid, cap 8"

        drawn_figures(page)
        plot = page.locator(".plot:visible:has(.legend)").first
        plot.hover()
        toolbar, legend = (plot.locator(part).bounding_box() for part in (".modebar", ".legend"))
        assert toolbar["y"] + toolbar["height"] <= legend["y"]

        page.set_viewport_size({"width": 390, "height": 800})
        page.emulate_media(color_scheme="dark")
        assert drawn_figures(page) >= 14
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert paper != "rgb(255, 255, 255)"
        assert paper in page.locator(".plot:visible .main-svg").first.get_attribute("style")

        assert page.locator("main i").count() == 0
        assert page.get_by_role("cell", name=MARKUP, exact=True).first.is_visible()
        assert f"Test accuracy on {MARKUP} (%)" in page.locator(".xtitle").all_text_contents()
        assert SCRIPT in page.locator(".catlabel").all_text_contents()
        assert SCRIPT in page.locator(".legendtext").all_text_contents()

        page.select_option("#setup", index=2)
        drawn_figures(page)
        assert page.locator(".plot:visible .contour").count() == 1


@pytest.mark.browser
def test_a_swipe_scrolls_the_page_and_no_toolbar_covers_a_legend(analysis, chromium):
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    with offline_page(chromium, **phone) as page:
        page.goto(analysis.report.as_uri())
        drawn_figures(page)
        assert page.locator(".modebar-btn").count() == 0
        finger = page.context.new_cdp_session(page)
        for mark in (".point", ".hm", ".parcats"):
            plot = page.locator(f".plot:visible:has({mark})").first
            plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
            before = page.evaluate("scrollY")
            for kind, y in (
                ("Start", 420),
                *(("Move", y) for y in range(400, 300, -20)),
                ("End", 0),
            ):
                touches = [{"x": 230, "y": y}] * bool(y)
                finger.send(
                    "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches}
                )
            page.wait_for_function(f"scrollY > {before} + 40", timeout=20_000)


def test_a_notebook_shows_the_answers(analysis):
    shown = html.unescape(html.unescape(analysis._repr_html_()))
    answers = [found for found in analysis.coded if found.kind == "answer"][:5]
    assert all(found.text in shown and found.text in analysis.summary for found in answers)
    assert "<script" not in analysis._repr_html_()


def test_what_the_recorded_trials_show(recorded):
    analysis = nlitune.analyze(recorded.query("max_epochs == 50 and sampler == 'grid'"))
    values = {found.code: found.values for found in analysis.coded}
    assert values["winner"]["models"] == {"assin2": "simple", "rsnli": "concat", "sick": "dual"}
    transfer = [
        values["transfer_no_better_than_rule"][f"{k}regret"] for k in ("", "rule_", "random_")
    ]
    assert transfer == pytest.approx([0.002, 0.0006, 0.07], abs=4e-4)
    assert values["seed_noise"]["sd"]["sick"] == pytest.approx(0.0014, abs=5e-5)
    assert values["variance"]["terms"]["sick"] == "interactions"
    assert "403" in analysis.summary
    assert len(analysis.summary.splitlines()) < 30


def test_a_transformer_is_in_every_table_and_figure():
    points = [{"learning_rate": rate, "warmup": up} for rate in (2e-5, 5e-5) for up in (0.0, 0.1)]
    sized = [point | {"hidden_size": 1} for point in points]
    results = realistic("ab", ["transformer"], ["minilm"], epochs=6, points=sized, max_epochs=2)
    trials = results.trials.drop(columns=["hidden_size", "mean_vector_length"]).assign(
        parameters="learning_rate warmup", stop_reason="schedule", converged=True, epochs=2
    )
    curves = results.curves.assign(epoch=results.curves.epoch / 3)
    analysis = nlitune.analyze(trials.assign(best_epoch=5 / 3), curves=curves, out="out")
    assert analysis.tables["rho_by_cap"].empty
    assert len(analysis.tables["replay"])
    assert analysis.tables["regret"].rule_regret.notna().all()
    lines = [
        trace["x"]
        for spec in figures_in(analysis.report)
        for trace in spec["data"][:1]
        if "x" in trace
    ]
    assert pytest.approx([1 / 3, 2 / 3, 1, 4 / 3, 5 / 3, 2], abs=1e-4) in lines


UNFINISHED = {"state": "RUNNING", "test_accuracy": None}
IMPERFECT = {
    "six columns": grid_trials(rising)[SIX],
    "one match": grid_trials(rising).head(26),
    "running": grid_trials(rising, **UNFINISHED),
    "pruned": grid_trials(rising, state="PRUNED", sampler="tpe"),
    "constant": grid_trials(lambda *_: 0.5, seeds=(0, 1)).query("cell < 5"),
    "half": pd.concat([grid_trials(rising, "a"), grid_trials(rising, "b", **UNFINISHED)]),
    "apart": pd.concat([grid_trials(rising, "a"), grid_trials(rising, "b", "n")]),
    "one trial": grid_trials(rising).head(1)[[*SIX[:3], "test_accuracy"]],
}


@pytest.mark.parametrize("trials", IMPERFECT.values(), ids=IMPERFECT)
def test_imperfect_data_still_gives_a_report(trials):
    analysis = nlitune.analyze(trials, out="out")
    assert not re.search(r"\bnan\b|<NA>|\binf\b", "\n".join(analysis.findings))
    page = analysis.report.read_text("utf-8")
    assert analysis.findings[0] in page
    assert not re.search(r"\bnan\b|&lt;NA&gt;", page[page.index("<main>") : page.index("</main>")])
    assert len(list(Path("out").iterdir())) == 1 + 2 * (len(SCHEMAS) + len(BOARD))


def test_a_surface_over_two_chosen_parameters():
    points = random_points(12)
    trials = realistic(["a"], ["m"], ["e"], epochs=2, sampler="random", points=points).trials
    report = nlitune.analyze(trials, surface=("dropout", "learning_rate"), out="out").report
    (surface,) = [spec for spec in figures_in(report) if spec["data"][0]["type"] == "contour"]
    assert surface["layout"]["yaxis"]["title"]["text"] == "learning_rate"
    assert sorted(surface["data"][1]["x"]) == pytest.approx(sorted(trials.dropout), rel=1e-4)
    with pytest.raises(NlituneError, match='Did you mean "dropout"'):
        nlitune.analyze(trials, surface=("drop_out", "learning_rate"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"curves": "curves.csv"}, "go with --from-csv"),
        ({"attention": "model", "premise": "p"}, "give all three"),
        ({"out": __file__}, "is a file"),
        ({}, "no studies"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(NlituneError, match=message):
        nlitune.analyze(**options)


def test_the_command_needs_neither_a_database_nor_torch():
    write_csv(grid_trials(rising, "abc")[SIX], "trials.csv")
    arguments = ["--from-csv", "trials.csv", "--study", "a-*", "--study", "c-*", "--out", "out"]
    command = [sys.executable, "-X", "importtime", "-m", "nlitune", "analyze", *arguments]
    plain = os.environ | {"PYTHONIOENCODING": "ascii"}
    ran = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, env=plain)
    assert ran.stdout.startswith("50 complete trials")
    assert ran.stdout.endswith(f"Report: {Path('out', 'report.html')}\n")
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert imported & {"pandas", "torch"} == {"pandas"}
    assert not Path("home").exists()


def test_a_trained_models_attention(project, nlitune_cli):
    project.write_text(project.read_text() + "[spaces.one]\nlearning_rate = 0.01\nhidden_size = 4")
    study, pair = "tiny-ebim-mini.one.e1", ("cat dog red", "owl cat")
    nlitune.optimize(study)
    nlitune.export(study, out="model")
    options = ["--attention", "model", "--premise", pair[0], "--hypothesis", pair[1]]
    assert nlitune_cli("analyze", *options, "--out", "out")[0] == 0
    heatmap = figures_in(Path("out", "report.html"))[-1]
    assert heatmap["layout"]["yaxis"]["ticktext"] == ["cat", "dog", "red"]
    assert heatmap["data"][0]["z"] == nlitune.load_model("model").attention(*pair).values.tolist()
