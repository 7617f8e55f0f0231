"""Findings: the winners, and how far they can be trusted."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from nlitune.analysis.baselines import BASELINES
from nlitune.analysis.published import CORPORA
from nlitune.analysis.tables import Tables
from nlitune.phrases import count, percent
from nlitune.report.findings.wording import MOST_LISTED, Finding, listing, p_value

LEVEL = 0.05


def findings(tables: Tables) -> Iterator[Finding]:
    winners = tables["winners"].dropna(subset="test_accuracy")
    if winners.empty:
        yield Finding("winners", f"The winner is {tables['winners']['note'].iloc[0]}.", "main")
        return
    baselines = tables["baselines"].set_index("dataset")
    tests = tables["paired_tests"].dropna(subset="p_holm")
    for winner in winners.head(MOST_LISTED).itertuples():
        yield Finding("winners", _introduce(winner, baselines.loc[winner.dataset]), "main")
    if len(winners) > MOST_LISTED:
        rest = count(len(winners) - MOST_LISTED, "more dataset")
        yield Finding("winners", f"The table of winners has {rest}.", "main")
    yield from _trivial(baselines, tests)
    if len(idle := baselines[baselines["above_majority"] < 0.5]):
        shares = [
            f"{percent(share, 0)} on {name}" for name, share in idle["above_majority"].items()
        ]
        yield Finding(
            "winners",
            f"Few trials beat the majority class ({listing(shares)}). The ranks of the rest say "
            "little about their settings.",
            "caution",
        )
    yield from _rivals(tests[~tests["rival"].isin(BASELINES.values())])
    yield from _limits(winners, tables["study_winners"].dropna(subset="test_accuracy"))
    if "assin2" in baselines.index:
        yield Finding("winners", CORPORA["assin2"].caution)


def _introduce(winner: Any, baselines: pd.Series) -> str:
    measure = "lowest dev loss" if pd.notna(winner.dev_loss) else "highest dev accuracy"
    text = (
        f"On {winner.dataset}, the {measure} of {count(winner.n, 'trial')} is that of "
        f"{winner.model} with {winner.embedding}{winner.point and f' ({winner.point})'}. Its test "
        f"accuracy is {percent(winner.test_accuracy)}"
    )
    if known := [
        f"{percent(baselines[system])} for {name}"
        for system, name in BASELINES.items()
        if pd.notna(baselines[system])
    ]:
        text += f", against {listing(known)}"
    return f"{text}."


def _trivial(baselines: pd.DataFrame, tests: pd.DataFrame) -> Iterator[Finding]:
    for system, name in BASELINES.items():
        level = baselines.index[baselines["test_accuracy"] <= baselines[system] + 1e-6]
        against = tests[(tests["rival"] == name) & ~tests["dataset"].isin(level)]
        unclear = against[against["p_holm"] >= LEVEL]
        doubts = [f"does not beat it on {listing(level)}"] if len(level) else []
        if len(unclear):
            where = [f"{row.dataset} ({p_value(row.p_holm)})" for row in unclear.itertuples()]
            doubts.append(f"is not clearly above it on {listing(where)}")
        if doubts:
            yield Finding(
                "winners",
                f"Against the {name.replace(' ', '-')} baseline, the winner "
                f"{' and '.join(doubts)}. It may not have learned the task.",
                "caution",
            )


def _rivals(tests: pd.DataFrame) -> Iterator[Finding]:
    beaten = (tests["p_holm"] < LEVEL) & (tests["difference"] > 0)
    if parts := [
        f"{clear.sum()} of {len(clear)} on {dataset}"
        for dataset, clear in beaten.groupby(tests["dataset"])
    ]:
        yield Finding(
            "winners",
            f"Of the next trials by dev loss, the winner clearly beats {listing(parts)} (McNemar's "
            f"test on the same test pairs, corrected p < {LEVEL}).",
        )


def _limits(winners: pd.DataFrame, studies: pd.DataFrame) -> Iterator[Finding]:
    def among_studies(flagged: pd.Series) -> str:
        share = f" That holds for {flagged.sum()} of the {len(studies)} studies' own winners."
        return share if len(studies) > len(winners) else ""

    if len(edged := winners[winners["edge"] != ""]):
        places = listing(f"{row.dataset} ({row.edge})" for row in edged.itertuples())
        yield Finding(
            "winners",
            f"The winner is on the grid's edge for {places}, so better settings may lie beyond it."
            + among_studies(studies["edge"] != ""),
            "caution",
        )
    if len(unfinished := winners[~winners["converged"].fillna(True)]):
        yield Finding(
            "winners",
            f"The winner had not converged on {listing(unfinished['dataset'])}, so longer "
            "training may change it." + among_studies(~studies["converged"].fillna(True)),
            "caution",
        )
