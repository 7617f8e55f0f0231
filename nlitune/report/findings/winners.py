"""Findings: which model won, and how far that can be trusted."""

from collections.abc import Iterator

import pandas as pd

from nlitune.analysis.baselines import BASELINES
from nlitune.analysis.clusters import LEVEL
from nlitune.phrases import percent
from nlitune.report.advice import leak_warning, leaks_badly
from nlitune.report.findings.finding import Finding, answer, caution, detail
from nlitune.report.findings.wording import by_dataset, each, listing, reason
from nlitune.report.tables import Tables

_TRIVIAL = {
    "majority": "the majority class",
    "hypothesis_only": "a guess from the hypothesis alone",
}


def findings(tables: Tables) -> Iterator[Finding]:
    contenders = tables["contenders"]
    if contenders.empty:
        yield answer("no_winner", f"None: there are {reason(tables['winners']['note'])}.")
        return
    leaders = contenders.drop_duplicates("dataset")
    tests = tables["paired_tests"].dropna(subset="p_holm")
    yield _answer(contenders, leaders)
    for row in leaders[leaders["learnt_nothing"] != ""].itertuples():
        text = f"The winner on {row.dataset} has learnt nothing: {row.learnt_nothing}."
        yield caution("learnt_nothing", text, dataset=row.dataset)
    yield from _trivial(leaders, tests)
    for row in leaders.astype(object).where(leaders.notna(), None).itertuples():
        if leaks_badly(row.leaked_dev_pairs, row.dev_pairs):
            found = int(row.leaked_dev_pairs), int(row.dev_pairs)
            text = leak_warning(row.dataset, *found)
            yield caution("leak", text, dataset=row.dataset, leaked=found[0], dev_pairs=found[1])
    for text in leaders["cautions"][leaders["cautions"] != ""].unique():
        yield caution("study_caution", text)
    if slow := list(leaders["dataset"][~leaders["converged"].fillna(True)]):
        text = f"The winner had not converged on {listing(slow)}, so longer training may change it."
        yield caution("winner_not_converged", text, datasets=slow)
    if single := list(leaders["dataset"][leaders["seeds"] == 1]):
        text = (
            f"One seed decided on {listing(single)}. nlitune confirm gives a mean over new seeds."
        )
        yield caution("winner_of_one_seed", text, datasets=single)
    for row in leaders.itertuples():
        seeds = f"the mean of {row.seeds} seeds" if row.seeds > 1 else "one seed"
        text = f"On {row.dataset}, {row.model} with {row.embedding} won"
        text += f"{row.point and f' at {row.point}'}: {percent(row.test_accuracy)}, from {seeds}."
        yield detail("settings", text, dataset=row.dataset, point=row.point, seeds=row.seeds)
    rivals = tests[~tests["rival"].isin(BASELINES.values())]
    beaten = ((rivals["p_holm"] < LEVEL) & (rivals["difference"] > 0)).groupby(rivals["dataset"])
    if tally := {dataset: (int(clear.sum()), len(clear)) for dataset, clear in beaten}:
        shares = each(tally, "{0[0]} of {0[1]} runners-up".format)
        text = f"This setup's winner clearly beats {shares}."
        yield detail("rivals", text, beaten=tally)


def names(contenders: pd.DataFrame) -> pd.Series:
    """Each contender's model, with its embedding where the model ran with several."""
    several = contenders.groupby("model")["embedding"].transform("nunique") > 1
    return contenders["model"].mask(several, contenders["model"] + " · " + contenders["embedding"])


def _answer(contenders: pd.DataFrame, leaders: pd.DataFrame) -> Finding:
    accuracy, models = by_dataset(leaders, "test_accuracy"), by_dataset(leaders, "model")
    winners = (
        leaders["model"] if contenders["model"].nunique() > 1 else names(contenders)[leaders.index]
    )
    if winners.nunique() == 1:
        verb = "won, with" if len(contenders) > len(leaders) else "is the only model. It reached"
        guest = ", which was tuned in another space," if all(leaders["other_setup"]) else ""
        text = f"{winners.iloc[0]}{guest} {verb} {each(accuracy, percent)}."
    else:
        wins = [
            f"{name} on {d} ({percent(accuracy[d])})"
            for name, d in zip(winners, accuracy, strict=True)
        ]
        text = f"It depends on the dataset: {listing(wins)}."
    label = "test accuracy" if len(leaders) == 1 else "mean test accuracy of the winners"
    headline = percent(leaders["test_accuracy"].mean()), label
    return answer("winner", text, headline, models=models, test_accuracy=accuracy)


def _trivial(leaders: pd.DataFrame, tests: pd.DataFrame) -> Iterator[Finding]:
    own = leaders["dataset"][leaders["other_setup"] == ""]
    for system, name in BASELINES.items():
        unclear = tests[(tests["rival"] == name) & (tests["p_holm"] >= LEVEL)]["dataset"]
        level = leaders["dataset"][leaders["test_accuracy"] <= leaders[system] + 1e-6]
        if datasets := sorted({*level, *own[own.isin(unclear)]}):
            text = f"The winner does not clearly beat {_TRIVIAL[system]} on {listing(datasets)}."
            text += " It may not have learned the task."
            yield caution(f"not_above_{system}", text, datasets=datasets)
