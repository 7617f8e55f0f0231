import json
import tarfile
from contextlib import closing
from pathlib import Path

import optuna
import optuna_dashboard
import pandas as pd
import pytest

import nlitune
from nlitune.dashboard.optuna_pages import NOTE
from nlitune.results.loading import load_results
from nlitune.storage.connecting import open_database
from nlitune.storage.polling import skip_packed_values
from tests.dashboard.serving import REPORT, api, ask, serving
from tests.report.browser import offline_page
from tests.toy import STUDY
from tests.workers.dashboard_actions import optuna_storage


def test_a_study_gets_a_link_and_a_heatmap_of_dev_loss_with_its_winner(studies):
    with optuna_storage() as storage:
        optuna_dashboard.save_note(optuna.load_study(study_name=STUDY, storage=storage), "Mine.")
    with serving() as server:
        detail = api(server, "studies/1")
    assert detail["note"]["body"] == f"Mine.\n\n{NOTE}"
    (shown,) = detail["plotly_graph_objects"]
    figure = json.loads(shown["graph_object"])
    trials = nlitune.load_trials(STUDY)
    losses = trials.pivot(index="hidden_size", columns="learning_rate", values="dev_loss")
    assert figure["data"][0]["text"] == losses.map("{:.4f}".format).to_numpy().tolist()
    assert figure["layout"]["xaxis"]["ticktext"] == ["1e-3", "0.01", "0.1"]
    (frame,) = figure["layout"]["shapes"]
    assert losses.iloc[round(frame["y0"] + 0.5), round(frame["x0"] + 0.5)] == trials.dev_loss.min()


def test_packed_values_are_not_shown_but_outlast_a_renaming(studies):
    before = load_results(STUDY)
    with optuna_storage() as storage:
        storage.set_study_user_attr(1, "model", "my own word")
    with serving() as server:
        detail, (summary, _) = api(server, "studies/1"), api(server, "studies")["study_summaries"]
        assert ask(server, "/api/studies/1/rename", "POST", '{"study_name": "new"}')[0] == 201
    for owner in (detail, summary, *detail["trials"]):
        values = [each["value"] for each in owner["user_attrs"]]
        assert values
        assert not [text for text in values if len(text) > 150 or text.startswith(("{", "["))]
    assert "torch " in str(detail["trials"][0]["user_attrs"])
    assert [a["value"] for a in detail["user_attrs"] if a["key"] == "model"] == ["my own word"]
    after = load_results("new")
    pd.testing.assert_frame_equal(after.curves, before.curves.assign(study="new"))
    pd.testing.assert_frame_equal(after.predictions, before.predictions.assign(study="new"))


@pytest.mark.parametrize("is_skipped", [True, False])
def test_curves_are_loaded_only_when_they_are_needed(studies, is_skipped):
    with optuna_storage() as storage:
        skip_packed_values(storage, when=lambda: is_skipped)
        loaded = storage.get_all_trials(1)[0].system_attrs
    assert ("grid_id" in loaded, "nlitune:curve:1" in loaded) == (True, not is_skipped)


def test_an_older_studys_interrupted_trials_wait_and_then_go_on(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "studies-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    name = "tiny-concat-mini.two.short.interrupted"
    with closing(open_database()) as database:
        path = f"studies/{optuna.load_study(study_name=name, storage=database.label)._study_id}"

    def listed(query=""):
        return [(trial["number"], trial["state"]) for trial in api(server, path + query)["trials"]]

    with serving() as server:
        assert listed() == [(0, "Waiting"), (1, "Waiting")]
    nlitune.optimize(name, engine="reference")
    with serving() as server:
        assert listed() == [(0, "Complete"), (1, "Complete")]
        assert listed("?after=1") == [(1, "Complete")]


@pytest.mark.browser
def test_the_contour_plot_is_right_after_pruning_and_the_pages_link_up(project, chromium):
    trials = nlitune.optimize(STUDY, sampler="tpe", trials=12).trials
    complete = trials[trials.state == "COMPLETE"]
    assert complete.trial.tolist() != list(range(len(complete)))  # or the fault could not show
    with serving() as server, offline_page(chromium) as page:
        page.emulate_media(color_scheme="dark")
        page.goto(f"{server.url}/dashboard/studies/1/analytics")
        contour = page.wait_for_function("document.getElementById('graph-contour')?.data?.[0]")
        x, y, z = contour.evaluate("plot => [plot.x, plot.y, plot.z]")
        drawn = {z[j][i]: (x[i], y[j]) for i in range(len(x)) for j in range(len(y)) if z[j][i]}
        assert drawn == {
            t.dev_loss: (t.hidden_size, t.learning_rate) for t in complete.itertuples()
        }

        page.get_by_role("link", name="All studies").click()
        page.get_by_role("link", name="Report").click()
        page.wait_for_url(f"**{REPORT}*")
        nlitune.optimize(STUDY, trials=1)
        page.get_by_role("link", name="Update it").click()
        page.get_by_role("link", name="Update it").wait_for(state="detached")
