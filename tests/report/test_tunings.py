"""The report on a study that `tune` really ran, on tiny encoders."""

import pytest

import nlitune
from nlitune.evaluation.display import points
from nlitune.home import Home
from nlitune.results.tunings import Findings, write_findings
from nlitune.tuning import strategy
from tests.report.browser import drawn_figures, offline_page
from tests.tuning.test_tune import encoders, quick, splits, tune  # noqa: F401

MARKUP = "</td><b>a&b</b>"


@pytest.mark.browser
def test_the_section_on_a_tuned_study(encoders, chromium, monkeypatch):  # noqa: F811
    monkeypatch.setattr(strategy, "MOST_TRIALS", 3)
    data = splits()
    data["dev"]["premise"] += f" {MARKUP}"
    result = tune(data, encoders.plain)
    found = result.to_dict()
    analysis = nlitune.analyze(out="out")
    assert analysis.summary.startswith("3 complete trials")
    assert "Unfinished" not in analysis.summary
    assert f"with plain has {points(found['test']['accuracy'])}% (one seed)" in analysis.summary
    assert f"tuning gained {points(found['gain']['difference'])} points" in analysis.summary

    with offline_page(chromium) as page:
        page.goto(analysis.report.absolute().as_uri())
        drawn_figures(page)
        section = page.locator(".tuned")

        def cells(table):
            return section.locator(f"[data-table=tune_{table}] td").all_text_contents()

        assert section.locator(".plot .point").count() == 3
        assert cells("scores")[:2] == ["your model", points(found["test"]["accuracy"])]
        assert "the majority class" in cells("scores")
        assert cells("encoders")[:3] == ["plain", f"{found['dev']['macro_f1']:.1%}", "3"]
        assert sum(int(cell) for cell in cells("confusion") if cell.isdigit()) == 45
        assert cells("errors")[0] == result.errors["premise"][0]
        assert cells("errors")[0].endswith(MARKUP)
        assert section.locator("b, .caution").count() == 0

    (folder,) = {path.parent for path in Home.locate().root.rglob("findings.json")}
    kept = Findings(**found | {"trial": None, "winner": {"encoder": "plain"}, "errors": []})
    write_findings(Home.locate(), folder.name, kept)
    assert "! tune kept the untrained plain" in nlitune.analyze(out="out").summary
