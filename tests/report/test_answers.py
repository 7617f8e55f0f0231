"""The answers are true of generated trials, and agree with the tables and with `compare`."""

import re
from pathlib import Path

import pandas as pd
import pytest

import nlitune
from nlitune.evaluation.display import points
from nlitune.report import first_screen
from nlitune.report.figures import cost, style, transfer
from nlitune.report.heatmap import accuracy_heatmaps
from nlitune.report.report import Report
from nlitune.results.reading import read_results
from nlitune.results.tables import Results
from nlitune.spreadsheet import write_csv
from tests.analysis.simulation import grid_trials, noisy_trials, realistic, rising

RECORDED = Path(__file__).parents[2] / "studies" / "results"
DECIMAL = r"(?<![\w.=−-])−?\d+\.\d+(?![\de])"


def report_on(trials, **more):
    return Report(Results(trials.reset_index(drop=True), **more), replay_seeds=1)


def said(report, code):
    return next(found.text for found in report.findings if found.code == code)


def misquoted(report):
    """The sentences with a decimal that no table of theirs shows. A verb may carry its sign."""
    setups, wrong = {setup.name: setup for setup in report.setups}, []
    for found in report.findings:
        tables = report.tables.of(setups[found.setup]) if found.setup else report.tables
        shown = {"0.5"}  # the margin that the findings are defined by
        for name in tables:
            shown |= {cell for row in tables.on_page(name).table.rows for cell in row}
        shown |= {cell.removeprefix("−") for cell in shown if found.topic == "transfer"}
        if set(re.findall(DECIMAL, f"{found.headline[0]} {found.text}")) - shown:
            wrong.append(found.text)
    return wrong


def two_protocols():
    """The larger setup has the worse model."""
    better = grid_trials(lambda *_: 0.8, "a", ["transformer"], ["bert"], protocol="finetune")
    return pd.concat([grid_trials(rising, "a", protocol="thesis"), better.head(2)])


def untested():
    """As `tune` leaves them: only the winner has a test score."""
    trials = grid_trials(rising, "a", sampler="tpe", metric="f1")
    trials = trials.assign(dev_f1=trials.dev_accuracy, trial_key=trials.cell.astype(str))
    return trials.assign(test_accuracy=trials.test_accuracy.where(trials.cell == 24))


FLAT = grid_trials(lambda *_: 2 / 3, models="mn", majority_test_accuracy=0.6666666666666)
GENERATED = {
    "ties": FLAT,
    "noise": noisy_trials(datasets="abc", models="mn", seeds=(0, 1), majority_test_accuracy=0.55),
    "negative gains": grid_trials(rising).assign(dev_loss=lambda table: table.test_accuracy),
    "one cell": grid_trials(rising).query("cell == 3"),
    "mixed protocols": two_protocols(),
    "maximised": noisy_trials(metric="mcc").assign(dev_mcc=lambda table: 1 - table.dev_loss),
    "untested": untested(),
    "none tested": untested().assign(test_accuracy=None),
}


@pytest.mark.parametrize("trials", GENERATED.values(), ids=GENERATED)
def test_each_number_is_its_tables_and_the_winners_are_those_of_compare(trials):
    write_csv(trials, "trials.csv")
    report = Report(read_results("trials.csv"))
    assert misquoted(report) == []
    assert not re.search(r"\bnan\b|<NA>", report.file("report.html").partition("</main>")[0])
    columns = ["dataset", "model", "point", "seeds", "test_accuracy"]
    first = nlitune.compare(from_csv="trials.csv").entries.query("place == 1")[columns]
    assert report.tables["winners"][columns].to_csv(index=False) == first.to_csv(index=False)


def test_the_replays_are_quoted_from_their_table():
    results = realistic("ab", "mn", "e", epochs=8)
    report = report_on(results.trials, curves=results.curves)
    assert re.search(DECIMAL, said(report, "pruning"))
    assert misquoted(report) == []


def test_the_winner_is_the_best_of_all_protocols_with_its_encoder_and_settings():
    analysis = nlitune.analyze(two_protocols())
    assert "27 complete trials of 2 models and 2 embeddings" in analysis.summary
    assert "transformer with bert won on a." in analysis.summary
    assert "80.0% (one seed)" in analysis.summary
    assert "settings are learning_rate=1e-6, hidden_size=10." in analysis.summary
    assert "only model" not in " ".join(analysis.findings)


def test_one_model_and_a_tie_are_called_so():
    alone = report_on(grid_trials(rising))
    assert said(alone, "winner") == "m with e is the only model on a and b."
    assert said(report_on(FLAT), "winner") == "m with e tied with n with e on a and b."


def test_a_selected_study_of_a_file_keeps_its_confirmation():
    name = "sick2014-ebim-fasttext.ebim_winner.brief"
    analysis = nlitune.analyze(name, from_csv=RECORDED / "sick2014")
    assert "83.6% (the mean of 5 new seeds)" in analysis.summary
    for table in ("winners", "contenders", "baselines"):
        assert points(analysis.tables[table].test_accuracy.item()) == "83.6"


def test_a_winner_needs_no_test_score_and_untested_trials_have_not_failed():
    write_csv(untested(), "trials.csv")
    analysis = nlitune.analyze(from_csv="trials.csv")
    assert analysis.summary.startswith("25 complete trials")
    assert "74.0% (one seed)" in analysis.summary
    overtaken = untested()
    overtaken.loc[3, "dev_f1"] = 0.99
    assert "m with e is not tested" in said(report_on(overtaken), "settings")


@pytest.mark.parametrize(
    ("chosen", "verdict", "gains"),
    [
        ((24, 24), "It helped", "+12.0 on a and +12.0 on b"),
        ((0, 2), "It did harm", "−12.0 on a and −10.0 on b"),
        ((12, 12), "Hardly at all", "+0.0 on a and +0.0 on b"),
        ((24, 9), "It depends on the dataset", "+12.0 on a and −3.0 on b"),
        ((24, 12), "It depends on the dataset", "+12.0 on a and +0.0 on b"),
    ],
)
def test_the_verdict_on_tuning_holds_for_each_dataset(chosen, verdict, gains):
    trials = grid_trials(rising)
    won = trials.cell == trials.dataset.map(dict(zip("ab", chosen, strict=True)))
    text = said(report_on(trials.assign(dev_loss=1.0 - won)), "tuning_gain")
    assert text.startswith(f"{verdict}:")
    assert text.endswith(f"{gains}.")


def test_settings_that_make_no_difference_draw_no_rise_and_are_not_said_not_to_transfer():
    assert first_screen.panels(report_on(FLAT).setups[0])["tuning"] == {}
    nearly = report_on(grid_trials(lambda d, m, e, cell, s: 0.6 + cell / 1e4))
    assert said(nearly, "transfer_no_better_than_random").startswith("Borrowing is cheap")


@pytest.mark.parametrize("scores", [(0.5694996, 0.5694996), (0.569, 0.57), (0.5615, 0.5775)])
def test_a_score_is_rounded_once_and_one_way(scores):
    def score(dataset, model, embedding, cell, seed):
        return scores[seed] - 0.1 * (cell < 24)

    report = report_on(grid_trials(score, "a", seeds=(0, 1)))
    heatmap = accuracy_heatmaps(report.setups[0], ["a"])["a"]
    shown = {heatmap.squares[heatmap.framed].text, report.board.grid().rows[0][1][:4]}
    shown |= {
        points(report.tables["ranges"].best[0]),
        said(report, "settings").split("has ")[1][:4],
    }
    assert len(shown) == 1


def test_no_two_series_share_a_colour():
    assert len(set(style.colours(map(str, range(40))).values())) == 40
    report = report_on(grid_trials(rising, models="abcdefghijk", epochs=1).query("cell < 3"))
    panels = (
        *cost.accuracy_against_cost(report.board.entries),
        *transfer.regret(report.tables["regret"]),
    )
    assert len(panels) == 3
    for _, figure in panels:
        colours = [trace["marker"]["color"] for trace in figure["data"]]
        assert len(set(colours)) == len(colours)


def test_every_recorded_folder_is_covered_and_its_leaderboard_fits_a_column(compiles):
    files = [path for path in RECORDED.rglob("*.csv") if "curves" not in path.name]
    results = read_results(RECORDED)
    assert len(results.trials) == sum(len(pd.read_csv(path)) for path in files)
    report = Report(results, replay_seeds=0)
    winners = report.tables["winners"].set_index("dataset").encoder.to_dict()
    assert winners == {
        "assin2": "nlideberta",
        "rsnli": "fasttext",
        "sick": "fasttext",
        "sick2014": "nlideberta",
        "snli3k": "minilm",
    }
    assert compiles(report.file("leaderboard.tex"), width=219)
