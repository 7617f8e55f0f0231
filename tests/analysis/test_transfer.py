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
    findings_in,
    grid_trials,
    noisy_trials,
    rising,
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
    ("on_b", "rho", "regret", "code"),
    [
        (lambda cell: cell, 1, 0, "ranks_agree"),
        (lambda cell: 24 - cell, -1, 0.24, "ranks_opposed"),
        (lambda cell: abs(cell - 12), 0, None, "ranks_unclear"),
    ],
    ids=["perfect", "reversed", "none"],
)
def test_planted_transfer(on_b, rho, regret, code):
    trials = grid_trials(lambda d, m, e, cell, s: 0.5 + (cell if d == "a" else on_b(cell)) / 100)
    tables = tables_of(trials)
    assert list(tables["spearman"].rho) == pytest.approx([rho, rho])
    if regret is not None:
        assert list(tables["regret"].regret) == pytest.approx([regret, regret])
        assert list(tables["regret"].random_regret) == pytest.approx([0.12, 0.12])
    assert code in findings_in(transfer, tables)


def peak_at(cell):
    return lambda other: 0.7 - abs(other - cell) / 100


@pytest.mark.parametrize(
    ("on_a", "on_b", "code", "regret", "rule_regret"),
    [
        (peak_at(24), peak_at(24), "transfer_no_better_than_rule", 0, 0),
        (peak_at(4), peak_at(4), "transfer_helps", 0, 0.2),
        (peak_at(0), peak_at(24), "transfer_no_better_than_random", 0.24, 0.12),
    ],
)
def test_transfer_is_set_against_what_needs_no_source(on_a, on_b, code, regret, rule_regret):
    tables = tables_of(grid_trials(lambda d, m, e, cell, s: (on_a if d == "a" else on_b)(cell)))
    values = findings_in(transfer, tables)[code]
    assert (values["regret"], values["rule_regret"]) == pytest.approx((regret, rule_regret))


def test_the_random_trials_that_match_a_borrowed_winner():
    # The best of n draws from 0 to 24 is 26 n / (n + 1) − 1 on average, which reaches 20 at n = 5.
    trials = grid_trials(lambda d, m, e, cell, s: peak_at(20 if d == "a" else 24)(cell))
    assert tables_of(trials)["regret"].query("target == 'b'").random_trials.item() == 5


def test_rho_with_the_rule_agrees_with_scipy():
    trials = noisy_trials()
    row = tables_of(trials)["spearman"].iloc[-1]
    for rho, (_, own) in zip(
        (row.rho_rule_a, row.rho_rule_b), trials.groupby("dataset"), strict=True
    ):
        product = (own.learning_rate * own.hidden_size).round(12)
        assert rho == pytest.approx(stats.spearmanr(product, own.test_accuracy).statistic)
    assert "rule_explains_ranks" in findings_in(transfer, tables_of(grid_trials(rising)))
    assert "rule_explains_ranks" not in findings_in(
        transfer, tables_of(grid_trials(lambda d, m, e, c, s: peak_at(4)(c)))
    )


def test_the_rule_is_the_largest_learning_rate_where_there_is_no_size():
    trials = grid_trials(rising).rename(columns={"hidden_size": "layers"})
    regret = tables_of(trials.assign(parameters="layers learning_rate"))["regret"]
    assert list(regret.rule_regret) == pytest.approx([0.02, 0.02])
    neither = trials.query("cell < 5").assign(parameters="layers")
    assert tables_of(neither)["regret"].rule_regret.isna().all()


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
    assert findings_in(transfer, tables_of(trials))["no_transfer"] == {"reason": reason}


def test_agreement_that_is_only_training_speed():
    # The 15 capped cells rise alike on both datasets, and the 10 converged ones disagree.
    trials = grid_trials(lambda d, m, e, c, s: 0.5 + (39 - c if c >= 15 and d == "b" else c) / 100)
    trials.loc[trials.cell < 15, ["stop_reason", "converged"]] = ["max_epochs", False]
    row = tables_of(trials)["spearman"].iloc[-1]
    assert row.rho > 0.8
    assert (row.capped, row.n_converged, row.rho_converged) == (0.6, 10, -1)
    assert findings_in(transfer, tables_of(trials))["training_speed"]["share"] == pytest.approx(0.6)

    trials.loc[trials.cell >= 5, ["stop_reason", "converged"]] = ["patience", True]
    assert "training_speed" not in findings_in(transfer, tables_of(trials))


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
    assert findings_in(across, tables_of(trials))["rho_by_setup"]["rho"] == {10: 1, 200: -1}


def test_the_comparison_that_ran_longest_is_the_one_told():
    short = [grid_trials(rising, models="mp", max_epochs=cap) for cap in (5, 10)]
    told = findings_in(across, tables_of(pd.concat([*short, grid_trials(rising, models="p")])))
    assert told["rho_by_setup"] == {"model": "p", "rho": {5: 1, 10: 1, math.inf: 1}}


@pytest.mark.parametrize("english", ["en", "EN_gb"])
def test_languages_and_vector_lengths(english):
    def score(dataset, model, embedding, cell, seed):
        return 0.5 + (-cell if dataset == "assin2" else cell) / 100

    trials = grid_trials(score, datasets=("assin2", "mine", "sick"))
    trials["language"] = trials.dataset.map({"mine": english})
    trials["mean_vector_length"] = trials.dataset.map({"assin2": 1.0, "mine": 1.5, "sick": 2.5})
    table = tables_of(trials)["languages"]
    assert list(table.languages) == ["cross", "cross", "same"]
    assert list(table.shared_content) == [False, True, False]
    assert list(table.length_ratio) == pytest.approx([1.5, 2.5, 2.5 / 1.5])
    findings = findings_in(transfer, tables_of(trials))
    assert findings["languages"] == {"same": 1, "cross": -1}
    assert findings["vector_lengths"]["ratios"] == {"assin2 × sick": 2.5}
