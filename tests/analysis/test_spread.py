import numpy as np
import pandas as pd
import pytest

from nlitune.analysis.setups import split_setups
from nlitune.analysis.surface import surface
from nlitune.report.findings import tuning
from nlitune.report.heatmap import accuracy_heatmaps
from tests.analysis.simulation import (
    RATES,
    SIZES,
    findings_in,
    grid_trials,
    noisy_trials,
    rising,
    tables_of,
)


def test_ranges_leave_out_unfinished_cells():
    trials = noisy_trials(models=("m", "n"), embeddings=("e", "f"))
    trials.loc[[0, 30], ["state", "test_accuracy"]] = ["PRUNED", 0.01]
    scores = trials[trials.state == "COMPLETE"].groupby("study").test_accuracy
    tables = tables_of(trials.sample(frac=1, random_state=0))
    table = tables["ranges"]
    assert list(table.worst) == list(scores.min())
    assert list(table.best) == list(scores.max())
    assert list(table["range"]) == pytest.approx(list(scores.agg(np.ptp)))
    assert list(table.n) == [24, 24, *[25] * 6]
    assert list(table.left_out) == [1, 1, *[0] * 6]
    on_a, summary = scores.agg(np.ptp)[:4], tables["range_summary"].iloc[0]
    assert [summary.mean_range, summary.median_range, summary.largest_range] == pytest.approx(
        [on_a.mean(), on_a.median(), on_a.max()]
    )


def test_the_range_among_the_converged_cells_leaves_the_laggards_out():
    trials = grid_trials(rising, stop_reason="max_epochs")
    trials["converged"] = trials.cell >= trials.dataset.map({"a": 20, "b": 24})
    tables = tables_of(trials)
    for table in (tables["ranges"], tables["range_summary"]):
        assert list(table.n_converged) == [5, 1]
        assert list(table.range_converged) == pytest.approx([0.04, np.nan], nan_ok=True)
    assert list(tables["range_summary"].unconverged) == pytest.approx([0.8, 0.96])
    assert findings_in(tuning, tables)["range_converged"]["ranges"] == pytest.approx({"a": 0.04})
    assert findings_in(tuning, tables)["not_converged"]["share"] == pytest.approx(0.88)


@pytest.mark.parametrize(("majority", "span", "gain"), [(0.55, 0.19, 0.08), (0.65, 0.09, 0.05)])
def test_nothing_is_gained_below_the_majority_class(majority, span, gain):
    trials = grid_trials(rising, "a", majority_test_accuracy=majority)
    trials.loc[0, "test_accuracy"] = 0.21
    trials.loc[20, "dev_loss"] = 0.01  # at 70%, where the median cell has 62% and the best 74%
    tables = tables_of(trials)
    assert tables["ranges"]["range"][0] == pytest.approx(0.53)
    assert findings_in(tuning, tables)["range"]["ranges"] == pytest.approx({"a": span})
    assert findings_in(tuning, tables)["tuning_gain"]["gain"] == pytest.approx(gain)


def test_the_largest_share_of_variance_pools_the_interactions_as_the_figure_does():
    def score(dataset, model, embedding, cell, seed):
        m, rate, size = (2 * bit - 1 for bit in ("mn".index(model), cell // 5, cell % 5))
        return 0.5 + 0.03 * rate + 0.025 * (m * rate + m * size)

    tables = tables_of(grid_trials(score, "a", "mn").query("cell in (0, 1, 5, 6)"))
    assert (
        tables["variance"].query("model == 'all'").nlargest(1, "share").term.item()
        == "learning_rate"
    )
    assert findings_in(tuning, tables)["variance"]["terms"] == {"a": "interactions"}


def test_one_cell_has_no_range():
    row = tables_of(grid_trials(rising).head(1))["ranges"].iloc[0]
    assert np.isnan(row["range"])
    assert row.note == "undefined: fewer than 2 complete cells"


def test_the_best_and_worst_15_percent_of_300_are_45():
    def score(dataset, model, embedding, cell, seed):
        return "mnop".index(model) / 5 + "efg".index(embedding) / 20 + cell / 1000

    table = tables_of(grid_trials(score, "a", "mnop", "efg"))["factor_counts"]
    counts = table.set_index(["factor", "level"])
    assert list(counts.in_best["model"]) == [0, 0, 0, 45]
    assert list(counts.in_worst["embedding"]) == [25, 20, 0]
    assert list(counts.in_best["learning_rate"]) == [5, 10, 10, 10, 10]
    assert list(counts.in_all["hidden_size"].items()) == [(str(size), 60) for size in SIZES]


def test_cells_that_tie_at_the_cut_are_all_counted():
    trials = grid_trials(lambda d, m, e, cell, s: max(cell, 9) / 30, "a")
    counts = tables_of(trials)["factor_counts"].query("factor == 'learning_rate'")
    assert list(counts.in_worst) == [5, 5, 0, 0, 0]
    assert list(counts.in_best) == [0, 0, 0, 0, 4]


def test_many_values_are_counted_by_quarters():
    trials = grid_trials(rising, "a").head(24).assign(learning_rate=np.arange(1, 25) / 10)
    counts = tables_of(trials)["factor_counts"].query("factor == 'learning_rate'")
    assert list(counts.level) == ["0.1 to 0.6", "0.7 to 1.2", "1.3 to 1.8", "1.9 to 2.4"]
    assert list(counts.in_all) == [6] * 4


def test_the_heatmap_is_in_numeric_order():
    (setup,) = split_setups(grid_trials(rising, "a", "mn"))
    heatmap = accuracy_heatmaps(setup, ["a"])["a"]
    assert (heatmap.down.name, heatmap.across.name) == ("hidden_size", "learning_rate")
    assert (tuple(heatmap.down.starts), tuple(heatmap.across.starts)) == (SIZES, RATES)
    values = [[square.value for square in row] for row in heatmap.rows]
    np.testing.assert_allclose(values, 50 + np.arange(25).reshape(5, 5).T)
    assert heatmap.framed == (4, 4)


def test_the_variance_split_agrees_with_nested_regressions():
    trials = noisy_trials(datasets="a", models="mn", seeds=(0, 1))

    def r2(*terms):
        groups = [trials.groupby(list(term)).ngroup() for term in terms]
        design = np.hstack([pd.get_dummies(group).to_numpy(float) for group in groups])
        fitted = design @ np.linalg.lstsq(design, trials.test_accuracy)[0]
        return fitted.var() / trials.test_accuracy.var(ddof=0)

    m, r, h = "model", "learning_rate", "hidden_size"
    expected = {name: r2([name]) for name in (m, r, h)}
    expected |= {f"{a} × {b}": r2([a, b]) - r2([a], [b]) for a, b in ((m, r), (m, h), (r, h))}
    expected["higher interactions"] = r2([m, r, h]) - r2([m, r], [m, h], [r, h])
    expected["seed noise"] = 1 - r2([m, r, h])
    found = tables_of(trials.sample(frac=1, random_state=0))["variance"].query("model == 'all'")
    assert dict(zip(found.term, found.share, strict=True)) == pytest.approx(expected)


def test_a_planted_variance_split_and_a_hole():
    # A step in the rate is 5 times a step in the size, so the variances are as 25 to 1.
    table = tables_of(grid_trials(rising).drop(index=30))["variance"].query("model == 'm'")
    assert list(table.query("dataset == 'a'").share) == pytest.approx([25 / 26, 1 / 26, 0])
    assert list(table.query("dataset == 'b'").note) == [
        "undefined: the complete cells are not a full factorial grid"
    ]


def test_the_surface_recovers_a_smooth_function_on_a_log_axis():
    def height(rate, dropout):
        return 0.8 - 0.05 * (np.log10(rate) + 4) ** 2 - 0.3 * (dropout - 0.3) ** 2

    generator = np.random.default_rng(0)
    rate = pd.Series(10 ** generator.uniform(-5, -3, 60), name="learning_rate")
    dropout = pd.Series(generator.uniform(0, 0.6, 60), name="dropout")
    found = surface(rate, dropout, height(rate, dropout))
    assert (found.x.name, found.x.log, found.y.log) == ("learning_rate", True, False)
    error = np.abs(found.heights - height(*np.meshgrid(found.x.values, found.y.values)))
    # Straight facets between the same points are off by about 1e-3.
    assert np.nanmedian(error) < 2e-4
    assert np.isnan(found.heights[0, 0])


def test_no_surface_through_points_on_a_line():
    line = pd.Series(np.arange(8.0))
    assert surface(line.rename("x"), line.rename("y"), line) is None
