"""Findings: which model won on each test set, and how far that can be trusted."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from nlitune.analysis.baselines import MARGIN
from nlitune.metrics import METRICS
from nlitune.phrases import percent
from nlitune.report.advice import leak_warning, leaks_badly
from nlitune.report.findings.finding import Finding, answer, caution, detail
from nlitune.report.findings.wording import by_dataset, listing, reason
from nlitune.report.tables import Tables

_TRIVIAL = {
    "majority": "the majority class",
    "hypothesis_only": "a guess from the hypothesis alone",
}


def findings(tables: Tables) -> Iterator[Finding]:
    contenders, unranked = tables["contenders"], tables["winners"].query("note != ''")
    if contenders.empty:
        why = f"there are {reason(unranked['note'])}" if len(unranked) else "no trial has finished"
        yield answer("no_winner", f"None: {why}.")
        return
    leaders = contenders.drop_duplicates("dataset")
    yield _answer(contenders, leaders)
    yield from map(_settings, leaders.itertuples())
    for row in leaders[leaders["learnt_nothing"] != ""].itertuples():
        text = f"The winner on {row.dataset} has learnt nothing: {row.learnt_nothing}."
        yield caution("learnt_nothing", text, dataset=row.dataset)
    yield from _trivial(tables["baselines"])
    for row in leaders.astype(object).where(leaders.notna(), None).itertuples():
        if leaks_badly(row.leaked_dev_pairs, row.dev_pairs):
            found = int(row.leaked_dev_pairs), int(row.dev_pairs)
            text = leak_warning(row.dataset, *found)
            yield caution("leak", text, dataset=row.dataset, leaked=found[0], dev_pairs=found[1])
    sizes = contenders.groupby("dataset")["dev_pairs"].nunique()
    if unlike := list(sizes.index[sizes > 1]):
        text = f"On {listing(unlike)} the models had different dev pairs, so their order is rough."
        yield caution("unlike_dev_sets", text, datasets=unlike)
    for text in leaders["cautions"][leaders["cautions"] != ""].unique():
        yield caution("study_caution", text)
    if slow := list(leaders["dataset"][~leaders["converged"].fillna(True)]):
        text = f"The winner had not converged on {listing(slow)}, so longer training may change it."
        yield caution("winner_not_converged", text, datasets=slow)
    if single := list(leaders["dataset"][leaders["seeds"] == 1]):
        text = (
            f"The winner has one seed on {listing(single)}. nlitune confirm gives a mean over new "
            "seeds."
        )
        yield caution("winner_of_one_seed", text, datasets=single)


def name(contender: Any) -> str:
    return f"{contender.model} with {contender.encoder}"


def basis(contender: Any) -> str:
    """What a contender's test score is of."""
    if pd.isna(contender.test_accuracy):
        return "not tested"
    if contender.seeds == 1:
        return "one new seed" if contender.confirmed else "one seed"
    seeds = f"the mean of {contender.seeds} {'new ' if contender.confirmed else ''}seeds"
    return f"{seeds}, each with its own settings" if contender.points > 1 else seeds


def _answer(contenders: pd.DataFrame, leaders: pd.DataFrame) -> Finding:
    verdicts = defaultdict(list)
    for dataset, rivals in contenders.groupby("dataset"):
        verdicts[_verdict(rivals)].append(dataset)
    text = "; ".join(f"{verdict} on {listing(where)}" for verdict, where in verdicts.items())
    accuracy, headline = by_dataset(leaders, "test_accuracy"), ("", "")
    if len(leaders) == len(accuracy) == 1:
        headline = percent(*accuracy.values()), "test accuracy"
    models = by_dataset(leaders, "model")
    return answer("winner", f"{text}.", headline, models=models, test_accuracy=accuracy)


def _verdict(rivals: pd.DataFrame) -> str:
    names = pd.Series(list(map(name, rivals.itertuples())), rivals.index)
    # A search over several encoders has beaten the others itself.
    if names.nunique() == 1 and (rivals["embedding"] == rivals["encoder"]).all():
        return f"{names.iloc[0]} is the only model"
    scores = rivals[METRICS[rivals["chosen_by"].iloc[0]].column]
    first, *tied = names[scores == scores.iloc[0]].unique()
    return f"{first} tied with {listing(tied)}" if tied else f"{first} won"


def _settings(winner: Any) -> Finding:
    score = "is not tested"
    if pd.notna(winner.test_accuracy):
        score = f"has {percent(winner.test_accuracy)} ({basis(winner)})"
    text = f"On {winner.dataset}, {name(winner)} {score}. Its study is {winner.study}"
    text += f", and its best settings are {winner.point}." if winner.point else "."
    values = {key: getattr(winner, key) for key in ("dataset", "point", "seeds", "study")}
    return detail("settings", text, **values)


def _trivial(baselines: pd.DataFrame) -> Iterator[Finding]:
    lowest = baselines["accuracy_low"].fillna(baselines["test_accuracy"])
    for system, words in _TRIVIAL.items():
        if datasets := list(baselines["dataset"][lowest <= baselines[system] + MARGIN]):
            text = f"The winner is not clearly above {words} on {listing(datasets)}."
            text += " It may not have learned the task."
            yield caution(f"not_above_{system}", text, datasets=datasets)
