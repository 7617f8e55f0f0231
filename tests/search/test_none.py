"""`None` as a choice in a space."""

from pathlib import Path

import pandas as pd
import pytest
from torch import nn

import nlitune
from nlitune.analysis.setups import split_setups
from nlitune.dashboard.figures import study_heatmap
from nlitune.results.watching import read_status
from nlitune.results.winner import find_winner
from nlitune.search.distributions import inline_space
from nlitune.search.warm_start import first_points
from nlitune.storage.connecting import open_database
from tests.toy import Toy

pytestmark = pytest.mark.usefixtures("project")


class Choosy(Toy):
    def __init__(self, embedding_size, classes, width: int = 3, norm: str | None = "layer"):
        super().__init__(embedding_size=embedding_size, classes=classes, hidden_size=width)
        self.norm = nn.LayerNorm(1) if norm else None


def test_none_is_given_where_it_is_a_value_and_is_the_default_elsewhere(nlitune_cli):
    with Path("nlitune.toml").open("a") as file:
        file.write(f'\n[models.choosy]\nclass = "{__name__}:Choosy"\n')
    space = {"width": [None, 2], "norm": ["layer", None], "batch_size": [None]}
    run = nlitune.optimize("tiny-choosy-mini", space=space, max_epochs=1)
    name, trials = run.study.study_name, run.study.trials
    assert {(trial.params["width"], trial.params["norm"]) for trial in trials} == {
        (width, norm) for width in space["width"] for norm in space["norm"]
    }
    for trial in trials:
        row = find_winner(None, name, trial.number)
        width = {"width": 2} if trial.params["width"] else {}
        assert row.config.arguments == width | {"norm": trial.params["norm"]}
        assert row.config.batch_size == row.study.spec.base.batch_size
    assert run.trials["width"].isna().sum() == run.trials["norm"].isna().sum() == 2
    assert nlitune.export(name, out="model").parameters == run.study.best_params
    assert "None" in nlitune_cli("trials")[1]
    heatmap = study_heatmap(read_status(open_database(None)).studies[0])
    assert (heatmap.across.labels, heatmap.down.labels) == (["layer", "None"], ["2", "None"])
    (setup,) = split_setups(run.trials)
    assert "batch_size=None, norm=None, width=None" in setup.cells["point"].tolist()
    nlitune.analyze(name, out="report")
    assert "None" in Path("report/report.html").read_text()


@pytest.mark.parametrize("grid", [True, False])
def test_a_warm_start_knows_none_from_a_number(grid):
    scores = {"layers": pd.array([2, None, 0], "Int64"), "dev_score": [0.3, 0.1, 0.2]}
    about = {"study": "s", "dataset": "d", "state": "COMPLETE", "stop_reason": "patience"}
    trials = pd.DataFrame(scores).assign(**about, parameters="layers")
    points = first_points(trials, inline_space({"layers": [0, None, 2]}), grid=grid)
    assert [point["layers"] for point in points] == [None, 0, 2]
