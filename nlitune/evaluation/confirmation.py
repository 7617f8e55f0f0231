"""`nlitune.confirm`: a study's winning parameters, trained again under new seeds."""

import json
import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

import pandas as pd
from sqlalchemy import Connection

from nlitune import phrases
from nlitune.errors import NlituneError
from nlitune.evaluation.display import Table, Tabulated, mean_and_sd, points, span
from nlitune.evaluation.statistics import Difference, Estimate, PackedAnswers, paired_test
from nlitune.results.loading import results_of
from nlitune.results.progress import showing_progress
from nlitune.results.winner import Winner, find_winner
from nlitune.specs.patterns import OptunaStudy, name_of
from nlitune.specs.spaces import Space
from nlitune.specs.spec import Parameters, digest
from nlitune.specs.study import StudySpec
from nlitune.storage.connecting import open_database
from nlitune.storage.studies import read_by_uuid
from nlitune.workers.options import RunOptions
from nlitune.workers.run import Run, prepare_specs

logger = logging.getLogger(__name__)

FIRST_SEED = 1001
"""Far from the seeds of `optimize --seeds`, which have a say in choosing a winner."""
MOST_SEEDS = 1000


@dataclass(frozen=True)
class Repeats:
    """One network's test scores, in the order of the seeds that finished."""

    seeds: tuple[int, ...]
    test_accuracy: Estimate
    test_f1: Estimate

    @classmethod
    def of(cls, runs: pd.DataFrame) -> "Repeats":
        scores = (Estimate.of(runs[name]) for name in ("test_accuracy", "test_f1"))
        return cls(tuple(runs["seed"].tolist()), *scores)

    def cells(self) -> list[str]:
        return [
            text
            for score in (self.test_accuracy, self.test_f1)
            for text in (mean_and_sd(score.mean, score.sd), span(score.interval))
        ]


@dataclass(frozen=True, repr=False)
class Confirmation(Tabulated, Repeats):
    """What `confirm` returns. Every score is a fraction.

    Attributes:
        seeds: The new seeds that have a result.
        test_accuracy: Its `values` by seed, their `mean` and sample `sd`, and a 95% `interval`.
        test_f1: The same for macro F1.
        parameters: The winner's.
        majority_accuracy: What always giving the commonest training label scores.
        no_premise: The scores of the same network, trained and tested without premises.
        premise_gain: The paired test of the network against that one.
        failed: The studies, one for each seed and network, that ended with no result.
    """

    study: str
    parameters: Parameters
    majority_accuracy: float
    no_premise: Repeats | None
    premise_gain: Difference | None
    failed: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def tables(self) -> list[Table]:
        rows = [["the winner", *self.cells()]]
        caption = (
            f"Mean ± SD in percent over {phrases.count(len(self.seeds), 'new seed')}, at "
            f"{phrases.point(self.parameters) or 'the defaults'}. An interval is for the mean "
            "over seeds, on these test pairs."
        )
        if self.no_premise:
            rows.append(["without the premise", *self.no_premise.cells()])
        if gain := self.premise_gain:
            caption += (
                f" The premise adds {points(gain.difference)} points of accuracy (95% interval "
                f"{span((gain.low, gain.high))} over seeds and test pairs)."
            )
        if self.failed:
            caption += f" Left out for having no result: {phrases.count(len(self.failed), 'run')}."
        rows.append(["majority class", points(self.majority_accuracy), "–", "–", "–"])
        headings = ["", "accuracy", "95% interval", "macro F1", "95% interval"]
        return [Table(f"Test scores of {self.study}", caption, headings, rows)]


def confirm(
    study: str | OptunaStudy,
    *,
    seeds: int = 5,
    baseline: bool = True,
    progress: bool = True,
    device: str = "auto",
    engine: str = "auto",
    workers: int = 1,
    threads: int | None = None,
    retry_failed: bool = False,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> Confirmation:
    """Train the parameters of a study's lowest dev loss under new seeds, and sum up the scores.

    Each seed is an ordinary study, so only what is missing is trained. `baseline` also trains the
    network without premises. The other keywords are those of `optimize`.
    """

    def watch(run: Run) -> AbstractContextManager[None]:
        return showing_progress(run.database, run.studies) if progress else nullcontext()

    options = RunOptions(
        device=device, engine=engine, workers=workers, threads=threads, retry_failed=retry_failed
    )
    name = name_of(study)
    return repeat_winner(name, seeds, baseline, options, watch, storage=storage, config=config)


def repeat_winner(
    study: str,
    seeds: int,
    baseline: bool,
    options: RunOptions,
    watch: Callable[[Run], AbstractContextManager[None]],
    *,
    storage: str | None,
    config: str | os.PathLike[str] | None,
) -> Confirmation:
    """`confirm`, with the training inside the context that `watch` gives."""
    if not isinstance(seeds, Integral) or not 1 <= seeds <= MOST_SEEDS:
        raise NlituneError(f"--seeds takes a count from 1 to {MOST_SEEDS:,}, not {seeds!r}.")
    with closing(open_database(storage)) as database:
        winner = find_winner(database, study)
    if source := winner.study.settings.confirms:
        raise NlituneError(f'"{study}" is one seed of a confirmation. Confirm "{source}".')
    if winner.unfinished_cells:
        logger.warning('"%s" is unfinished, so its winner may still change.', study)
    specs = _specs(winner, seeds, baseline)
    run = prepare_specs(
        specs, options, same_data_as=winner.study.record, storage=storage, config=config
    )
    with closing(run.database):
        with watch(run):
            run.execute()
        return run.database.read(_summarise, run, winner)


def _specs(winner: Winner, seeds: int, baseline: bool) -> list[StudySpec]:
    source = winner.study.settings
    # The name follows the winner, so that a new winner never meets an old one's studies.
    mark = digest([winner.study.training_key, winner.parameters])
    shared: dict[str, Any] = {"sampler": "grid", "pruner": "none"}
    shared |= {"warm_start": "", "first_points": ()}
    shared |= {"space": Space.from_python(winner.parameters), "confirms": winner.study.name}
    unused = [seed for seed in range(FIRST_SEED, FIRST_SEED + seeds + 1) if seed != source.seed]
    networks = {"": True, ".no-premise": False} if baseline else {"": True}
    return [
        source.model_copy(
            update=shared
            | {"name": f"{winner.study.name}.confirm-{mark}.seed{seed}{suffix}"}
            | {"seed": seed, "premises": premises}
        )
        for suffix, premises in networks.items()
        for seed in unused[:seeds]
    ]


def _summarise(connection: Connection, run: Run, winner: Winner) -> Confirmation:
    results = results_of(connection, read_by_uuid(connection, run.studies), predictions=True)
    scored = results.trials.query("state == 'COMPLETE'").drop_duplicates("study")
    whole, blind = scored[scored["premises"]], scored[~scored["premises"]]
    failed = tuple(s.name for s in run.studies.values() if s.name not in set(scored["study"]))
    if whole.empty:
        raise NlituneError(f"No seed has a result. See why: nlitune trials --study {failed[0]}")
    if failed:
        logger.warning("Left out, having no result: %s. Try --retry-failed.", ", ".join(failed))
    packed = PackedAnswers(results.predictions)
    first, second = (packed.of(runs["study"], runs["trial"]) for runs in (whole, blind))
    return Confirmation(
        **vars(Repeats.of(whole)),
        study=winner.study.name,
        parameters=winner.parameters,
        majority_accuracy=winner.study.record.baselines["majority"]["test"],
        no_premise=Repeats.of(blind) if len(blind) else None,
        premise_gain=paired_test(first, second) if first and second else None,
        failed=failed,
    )
