"""Spending the time: the strategy enqueues a point, and the ordinary workers' loop trains it."""

import logging
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import optuna
import torch
from rich.progress_bar import ProgressBar
from rich.table import Table

from nlitune import phrases
from nlitune.metrics import describe
from nlitune.results.progress import showing_progress
from nlitune.results.rows import TrialRow
from nlitune.results.status import Status
from nlitune.results.watching import read_status
from nlitune.specs.spec import Parameters
from nlitune.specs.study import ENCODER
from nlitune.storage.studies import StudyGoneError
from nlitune.tuning import probing
from nlitune.tuning.budget import Budget
from nlitune.tuning.strategy import Strategy
from nlitune.workers.run import Run

logger = logging.getLogger(__name__)

PROBING_SHARE = 0.06
"""Of the time that is left."""
MOST_FAILED = 3
TIMED_SECONDS = 5
"""A shorter trial says nothing of the machine's pace: it may have been reused."""


def search(
    run: Run, strategy: Strategy, budget: Budget, device: torch.device, progress: bool
) -> None:
    """Run trials until no further one fits beside the winner's test and export."""
    view = partial(_progress, budget)
    with showing_progress(run.database, run.studies, view) if progress else nullcontext():
        if not any(row.cell.has_score for row in tried(run)):
            _rank(run, strategy, budget, device)
        while True:
            rows = tried(run)
            if sum(row.state == "failed" for row in rows) >= MOST_FAILED:
                return
            if point := strategy.next_point(rows, budget.left):
                _train(run, strategy, budget, point, rows)
            elif not strategy.can_wait(rows, budget.left):
                return
            if not _report(tried(run), rows):  # other workers hold what there is
                time.sleep(1)


def _train(
    run: Run, strategy: Strategy, budget: Budget, point: Parameters, rows: list[TrialRow]
) -> None:
    if all(row.parameters != point for row in rows if row.state == "waiting"):
        (opened,) = run.studies.values()
        storage = run.database.optuna_storage()
        optuna.load_study(study_name=opened.study.name, storage=storage).enqueue_trial(point)
    expected, began = strategy.trial_seconds(point, rows), budget.spent
    closing = strategy.seconds_for(point, rows) - strategy.slowness * expected
    run.options = replace(run.options, deadline=time.time() + budget.left - closing)
    run.execute()
    if (seconds := budget.spent - began) > TIMED_SECONDS:
        strategy.slowness = (strategy.slowness + 2 * max(seconds / expected, 0.3)) / 3


def tried(run: Run) -> list[TrialRow]:
    """The study's trials that have started, under any worker."""
    studies = read_status(run.database, run.studies).studies
    if not studies:
        raise StudyGoneError("The study was deleted from the database during the run.")
    return [row for row in studies[0].cells if row.parameters]


def _rank(run: Run, strategy: Strategy, budget: Budget, device: torch.device) -> None:
    """Probe the encoders that could be trained, if there is a choice."""
    (opened,) = run.studies.values()
    seconds = budget.left * (1 - PROBING_SHARE)
    if len(fitting := strategy.contenders(seconds)) < 2:
        return
    affordable = int(PROBING_SHARE * budget.left / sum(each.reading(1) for each in fitting))
    pairs = min(affordable, probing.MOST_PAIRS, fitting[0].pairs["train"])
    if pairs < probing.FEWEST_PAIRS:
        return
    data = {c.name: opened.local.data(strategy.config(strategy.opening(c))) for c in fitting}
    try:
        scores = {name: probing.probe(data[name], pairs, device) for name in data}
    except ValueError:  # the sample has one class, or a candidate needs a decoder's input
        return
    strategy.learn(scores, pairs)
    found = ", ".join(f"{name} {score:.1%}" for name, score in scores.items())
    logger.info("A linear probe on %d training pairs: %s.", pairs, found)


def _report(rows: list[TrialRow], before: list[TrialRow]) -> bool:
    """Say how the new trials ended. False if none has."""
    known = {row.trial for row in before if row.cell.has_ended}
    ended = [row for row in rows if row.cell.has_ended and row.trial not in known]
    for row in ended:
        scores = describe(row.study.spec.objective, row.get) if row.cell.has_score else "no score"
        point = phrases.point(settings_of(row.parameters))
        logger.info("Trial %d: %s: %s", row.trial, point, scores)
    return bool(ended)


def settings_of(point: Parameters) -> Parameters:
    """A point, as a reader sees it: the encoder first, and all the pairs going without saying."""
    shown = sorted(point.items(), key=lambda item: (item[0] != ENCODER, item[0]))
    return {name: value for name, value in shown if (name, value) != ("train_share", 1)}


def _progress(budget: Budget, status: Status) -> Table:
    line = Table.grid(padding=(0, 2))
    news = [f"{phrases.duration(max(0, budget.left))} left"]
    for study in status.studies:
        news.append(f"{phrases.count(study.counts['done'], 'trial')} done")
        if leader := study.best:
            news.append(f"best {study.metric.title} {study.metric.text(leader.value)}")
    line.add_row(ProgressBar(budget.seconds, budget.spent, width=20), " · ".join(news))
    return line
