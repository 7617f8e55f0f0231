import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from nlitune.analysis.correlation import adjusted_means, spearman
from nlitune.report.findings import across, transfer
from tests.analysis.simulation import (
    curves_of,
    grid_trials,
    noisy_trials,
    rising,
    said,
    tables_of,
)

KEYS = ["model", "embedding", "learning_rate", "hidden_size"]


def side_by_side(trials, column="test_accuracy"):
    complete = trials[trials.state == "COMPLETE"]
    return complete.pivot(index=KEYS, columns="dataset", values=column).dropna()


@pytest.fixture(scope="module")
def holed():
    """Tied scores, with cells missing or unfinished, shuffled and numbered anew."""
    trials = noisy_trials(models=("m", "n"), embeddings=("e", "f")).sample(frac=0.9, random_state=1)
    trials["trial"] = trials.groupby("study").cumcount()
    trials.iloc[:9, trials.columns.get_loc("state")] = ["PRUNED", "FAIL", "RUNNING"] * 3
    return trials, tables_of(trials)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=3, max_size=20))
def test_spearman_agrees_with_scipy(pairs):
    a, b = np.array(pairs, float).T
    found = spearman(a, b)
    if len(set(a)) == 1 or len(set(b)) == 1:
        assert math.isnan(found.rho)
        assert found.note == "undefined: constant scores"
    else:
        assert (found.rho, found.p) == pytest.approx(tuple(stats.spearmanr(a, b)), abs=1e-7)


def test_the_interval_covers_the_true_rho_about_95_times_in_100():
    generator = np.random.default_rng(0)
    true = 6 / math.pi * math.asin(0.6 / 2)  # of a bivariate normal with r = 0.6
    samples = generator.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], (1000, 25))
    found = [spearman(*sample.T) for sample in samples]
    assert 0.93 < np.mean([each.rho_low < true < each.rho_high for each in found]) < 0.975


def test_each_model_is_matched_by_parameters(holed):
    trials, tables = holed
    for model, both in side_by_side(trials).groupby("model"):
        row = tables["spearman"].set_index("model").loc[model]
        assert (row.rho, row.p) == pytest.approx(tuple(stats.spearmanr(both.a, both.b)))
        started = len(trials[trials.model == model].drop_duplicates(KEYS))
        assert (row.n, row.left_out) == (len(both), started - len(both))

        line = tables["regression"].set_index("model").loc[model]
        assert (line.slope, line.intercept) == pytest.approx(np.polyfit(both.a, both.b, 1))
        assert line.r2 == pytest.approx(both.a.corr(both.b) ** 2)


def test_rho_within_each_model_and_embedding(holed):
    trials, tables = holed
    expected = side_by_side(trials).groupby(["model", "embedding"]).corr("spearman")
    assert list(tables["spearman_within"].rho) == pytest.approx(list(expected.xs("a", level=2).b))


def test_the_order_of_the_rows_changes_no_table(holed):
    trials, tables = holed
    for name, table in tables_of(trials.iloc[::-1]).items():
        pd.testing.assert_frame_equal(table, tables[name])


def test_cell_means_of_a_full_grid_are_plain_means():
    trials = noisy_trials(models=("m", "n"), embeddings=("e", "f"))
    means = side_by_side(trials).groupby(KEYS[2:]).mean().round(10)
    tables = tables_of(trials)
    row = tables["spearman"].iloc[-1]
    assert (row.model, row.n) == ("all", 25)
    assert (row.rho, row.p) == pytest.approx(tuple(stats.spearmanr(means.a, means.b)))
    found = tables["cell_means"].pivot(index=KEYS[2:], columns="dataset", values="test_accuracy")
    np.testing.assert_allclose(found, means)


def test_means_with_holes_are_those_of_a_least_squares_fit():
    generator = np.random.default_rng(0)
    points, studies = np.array(list(itertools.product(range(6), range(4)))).T
    kept = generator.random(len(points)) < 0.75
    points, studies, scores = points[kept], studies[kept], generator.random(kept.sum())
    design = np.hstack([np.eye(6)[points], np.eye(4)[studies]])
    fit = np.linalg.lstsq(design, scores)[0]
    assert adjusted_means(points, studies, scores) == pytest.approx(fit[:6] + fit[6:].mean())


def test_a_strong_models_holes_do_not_pass_for_transfer():
    def score(dataset, model, embedding, cell, seed):
        return 0.4 + 0.4 * (model == "strong") + (cell if dataset == "a" else -cell) / 1000

    trials = grid_trials(score, models=("weak", "strong"))
    trials = trials[(trials.model == "weak") | (trials.cell % 2 == 0)]
    plain = side_by_side(trials).groupby(KEYS[2:]).mean()
    assert stats.spearmanr(plain.a, plain.b).statistic > 0.4
    assert tables_of(trials)["spearman"].iloc[-1].rho == -1


@pytest.mark.parametrize(
    ("on_b", "rho", "regret", "words"),
    [
        (lambda cell: cell, 1, 0, "agree strongly on which cells are best"),
        (lambda cell: 24 - cell, -1, 0.24, "rank the cells in opposite orders"),
        (lambda cell: abs(cell - 12), 0, None, "no clear agreement"),
    ],
    ids=["perfect", "reversed", "none"],
)
def test_planted_transfer(on_b, rho, regret, words):
    trials = grid_trials(lambda d, m, e, cell, s: 0.5 + (cell if d == "a" else on_b(cell)) / 100)
    tables = tables_of(trials)
    assert list(tables["spearman"].rho) == pytest.approx([rho, rho])
    if regret is not None:
        assert list(tables["regret"].regret) == pytest.approx([regret, regret])
        assert list(tables["regret"].random_regret) == pytest.approx([0.12, 0.12])
    assert words in said(transfer.findings, tables)


def test_a_better_embedding_alone_raises_only_the_mixed_rho():
    def score(dataset, model, embedding, cell, seed):
        return 0.4 + "efg".index(embedding) / 10 + (cell if dataset == "a" else -cell) / 1000

    tables = tables_of(grid_trials(score, embeddings="efg"))
    assert tables["spearman"].rho[0] > 0.7
    assert list(tables["spearman_within"].rho) == [-1] * 3


def test_regret_chooses_on_dev_and_scores_on_test(holed):
    trials, tables = holed
    tests, losses = side_by_side(trials), side_by_side(trials, "dev_loss")
    assert len(tables["regret"]) == 8
    for row in tables["regret"].itertuples():
        test = tests.loc[row.model, row.embedding][row.target]
        loss = losses.loc[row.model, row.embedding]
        own = test[loss[row.target].idxmin()]
        assert row.regret == pytest.approx(own - test[loss[row.source].idxmin()])
        assert row.random_regret == pytest.approx(own - test.mean())


@pytest.mark.parametrize(
    ("trials", "reason"),
    [
        (grid_trials(lambda *_: 0.567), "constant scores"),
        (grid_trials(rising).query("cell < 2"), "fewer than 3 matched cells"),
        (grid_trials(rising).query("(dataset == 'a') == (cell < 9)"), "fewer than 3 matched cells"),
    ],
)
def test_undefined_with_the_reason(trials, reason):
    table = tables_of(trials)["spearman"]
    assert table.rho.isna().all()
    assert set(table.note) == {f"undefined: {reason}"}
    assert f"ρ is undefined: {reason}" in said(transfer.findings, tables_of(trials))


def test_agreement_that_is_only_training_speed():
    # The 15 capped cells rise alike on both datasets, and the 10 converged ones disagree.
    trials = grid_trials(lambda d, m, e, c, s: 0.5 + (39 - c if c >= 15 and d == "b" else c) / 100)
    trials.loc[trials.cell < 15, ["stop_reason", "converged"]] = ["max_epochs", False]
    row = tables_of(trials)["spearman"].iloc[-1]
    assert row.rho > 0.8
    assert (row.capped, row.n_converged, row.rho_converged) == (0.6, 10, -1)
    text = said(transfer.findings, tables_of(trials))
    assert "stopped 60% of the cells, so this may show only training speed" in text
    assert "over the converged cells ρ is −1.00 (n = 10)" in text

    text = said(transfer.findings, tables_of(trials.assign(stop_reason="max_epochs")))
    assert "stopped 100% of the cells (60% had not converged)" in text

    trials.loc[trials.cell >= 5, ["stop_reason", "converged"]] = ["patience", True]
    assert "epoch cap" not in said(transfer.findings, tables_of(trials))


def test_rho_under_shorter_caps():
    trials = noisy_trials()
    generator = np.random.default_rng(2)
    curves = curves_of(
        trials,
        lambda trial: generator.random(8 + trial.cell % 5),
        lambda trial, losses: generator.random(len(losses)).round(1),
    )
    table = tables_of(trials, curves.sample(frac=1, random_state=0))["rho_by_cap"]
    assert list(table.query("model == 'all'").cap) == [1, 2, 5, 10, 12]
    last_best = curves.loc[curves.groupby(["study", "trial"]).dev_loss.idxmin()]
    for row in table.itertuples():
        within = curves[curves.epoch <= row.cap]
        best = within.loc[within.groupby(["study", "trial"]).dev_loss.idxmin()]
        both = best.pivot(index="trial", columns="study", values="dev_accuracy")
        assert row.rho == pytest.approx(stats.spearmanr(both).statistic)
        assert row.improving == pytest.approx((last_best.epoch > row.cap).mean())


def test_rho_under_the_caps_that_ran():
    long = grid_trials(lambda d, m, e, c, s: 0.5 + (c if d == "a" else -c) / 100, max_epochs=200)
    trials = pd.concat([grid_trials(rising, max_epochs=10, stop_reason="max_epochs"), long])
    text = said(across.findings, tables_of(trials))
    assert "ρ is 1.00 with a cap of 10 and −1.00 with a cap of 200." in text
    assert "stopped 100% of the cells and the longest 0%, with 0% not converged." in text


def test_the_shortest_cap_described_is_the_shortest_listed():
    unlisted = grid_trials(rising, max_epochs=1, stop_reason="max_epochs")
    listed = [grid_trials(rising, max_epochs=cap) for cap in range(2, 8)]
    text = said(across.findings, tables_of(pd.concat([unlisted, *listed])))
    assert "ρ is 1.00 with a cap of 2, " in text
    assert "The shortest stopped 0% of the cells" in text


def test_the_comparison_that_ran_longest_comes_first_and_the_rest_are_counted():
    short = [grid_trials(rising, models="mnop", max_epochs=cap) for cap in (5, 10)]
    text = said(across.findings, tables_of(pd.concat([*short, grid_trials(rising, models="p")])))
    assert text.splitlines()[1].startswith("For p with e on a × b, ρ is 1.00 with a cap of 5, ")
    assert "1.00 with no cap" in text
    assert "has 2 more comparisons" in text


def test_languages_and_vector_lengths():
    def score(dataset, model, embedding, cell, seed):
        return 0.5 + (-cell if dataset == "assin2" else cell) / 100

    trials = grid_trials(score, datasets=("assin2", "mine", "sick"))
    trials["language"] = trials.dataset.map({"mine": "en"})
    trials["mean_vector_length"] = trials.dataset.map({"assin2": 1.0, "mine": 1.5, "sick": 2.5})
    table = tables_of(trials)["languages"]
    assert list(table.languages) == ["cross", "cross", "same"]
    assert list(table.shared_content) == [False, True, False]
    assert list(table.length_ratio) == pytest.approx([1.5, 2.5, 2.5 / 1.5])
    text = said(transfer.findings, tables_of(trials))
    assert "1.00 within a language (1 pair) and −1.00 across languages (2 pairs)" in text
    assert "Mean vector lengths differ 2.5-fold for assin2 × sick." in text
