"""Whether settings that do well on one dataset do well on another."""

from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy import stats

from nlitune.analysis.budget import expected_best
from nlitune.analysis.correlation import why_undefined
from nlitune.analysis.curves import Floats
from nlitune.analysis.pairs import DatasetPair, MatchedCells

CAPPED_LIMIT = 0.2
"""Above this share of cells stopped by the epoch cap, ranks may show only training speed."""


def spearman_table(pairs: list[DatasetPair]) -> pd.DataFrame:
    """The thesis's table 5.4: ρ for each pair and model, and for the cell means."""
    return pd.DataFrame(
        pair.names | _correlation_row(scope) | (_against_rule(scope) if scope.pooled else {})
        for pair in pairs
        for scope in pair.scopes()
    )


def spearman_within(pairs: list[DatasetPair]) -> pd.DataFrame:
    """ρ within each model × embedding, where only the hyperparameters vary."""
    return pd.DataFrame(
        pair.names
        | {"embedding": embedding, "seeds": pd.Series(np.minimum(*scope.scores("seeds"))).min()}
        | _correlation_row(scope)
        for pair in pairs
        for embedding, scope in pair.by_study()
    )


def regression(pairs: list[DatasetPair]) -> pd.DataFrame:
    """The least-squares lines of the thesis's figures 5.10 to 5.12: `b` on `a`."""
    rows = []
    for pair in pairs:
        for scope in pair.by_model():
            a, b = scope.scores("test_accuracy")
            known = np.isfinite(a + b)
            a, b = a[known], b[known]
            row = pair.names | {"model": scope.model, "n": len(a), "note": why_undefined(a, b)}
            if not row["note"]:
                line = stats.linregress(a, b)
                row |= {"slope": line.slope, "intercept": line.intercept, "r2": line.rvalue**2}
            rows.append(row)
    return pd.DataFrame(rows)


def regret(pairs: list[DatasetPair]) -> pd.DataFrame:
    """What the target loses in test accuracy under the source's dev winner instead of its own.

    Both winners come from the cells that are complete on both datasets. Regret can be negative,
    because neither is chosen by test score.
    """
    needed = ["test_accuracy_a", "test_accuracy_b", "dev_rank_a", "dev_rank_b", "rule_a"]
    rows = []
    for pair in pairs:
        for embedding, scope in pair.by_study():
            scores = scope.rows[needed].to_numpy(float)
            known = scores[np.isfinite(scores[:, :4]).all(axis=1)].T
            names, tests, devs = (pair.dataset_a, pair.dataset_b), known[:2], known[2:4]
            rows += [
                {"source": names[source], "target": names[target], "n": len(known.T)}
                | {"model": scope.model, "embedding": embedding}
                | _regrets(tests[target], devs[target], devs[source], known[4])
                for source, target in ((0, 1), (1, 0))
            ]
    return pd.DataFrame(rows)


def regret_summary(regret: pd.DataFrame) -> pd.DataFrame:
    """One row: the mean regrets, and in what share of the transfers borrowing led each rival."""
    if "regret" not in regret:
        return pd.DataFrame()
    known = regret.dropna(subset="regret")
    row = known[["regret", "rule_regret", "random_regret"]].mean(skipna=False).to_dict()
    for rival in ("rule", "random"):
        if pd.notna(row[f"{rival}_regret"]):
            row[f"leads_{rival}"] = (known[f"{rival}_regret"] > known["regret"]).mean()
    return pd.DataFrame([row | {"n": len(known), "random_trials": known["random_trials"].median()}])


def _regrets(test: Floats, dev: Floats, source: Floats, rule: Floats) -> dict[str, object]:
    """Borrowing, beside what needs no source: the largest rate and size, and random search."""
    if len(test) < 2:
        return {"note": "undefined: fewer than 2 cells with dev scores"}
    own, borrowed = test[dev.argmin()], test[source.argmin()]
    by_budget = expected_best(test[np.argsort(dev, kind="stable")[::-1]])
    return {
        "own_accuracy": own,
        "borrowed_accuracy": borrowed,
        "regret": own - borrowed,
        "rule_regret": own - test[rule == rule.max()].mean() if np.ptp(rule) > 0 else np.nan,
        "random_regret": own - test.mean(),
        "random_trials": np.argmax(by_budget >= min(borrowed, own) - 1e-9) + 1,
    }


def _against_rule(scope: MatchedCells) -> dict[str, float]:
    """Each dataset's ρ with learning rate × hidden size, over the cells that both have."""
    a, b = scope.scores("test_accuracy")
    rule = np.where(np.isfinite(a + b), scope.scores("rule")[0], np.nan)
    return {"rho_rule_a": scope.correlate(a, rule).rho, "rho_rule_b": scope.correlate(b, rule).rho}


def _correlation_row(scope: MatchedCells) -> dict[str, object]:
    a, b = scope.scores("test_accuracy")
    matched = np.isfinite(a + b)

    def share(flag: str) -> float:
        return pd.Series(np.concatenate([side[matched] for side in scope.scores(flag)])).mean()

    row = asdict(scope.correlate(a, b)) | {
        "model": scope.model,
        "left_out": int((~matched).sum()),
        "capped": share("capped"),
        "unconverged": 1 - share("converged"),
    }
    if pd.notna(row["capped"]):
        converged = np.minimum(*scope.scores("converged")) == 1
        among = scope.correlate(np.where(converged, a, np.nan), b)
        row |= {"n_converged": among.n, "rho_converged": among.rho}
    return row
