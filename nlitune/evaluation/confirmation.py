"""`nlitune.confirm`: a study's winning parameters, trained again under new seeds."""

import itertools
import json
import logging
import os
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import pandas as pd
from sqlalchemy import Connection

from nlitune import phrases
from nlitune.errors import NlituneError
from nlitune.evaluation.display import Tabulated, mean_and_sd, points, span
from nlitune.evaluation.statistics import Difference, Estimate, PackedAnswers, paired_test
from nlitune.home import Home
from nlitune.results.loading import results_of
from nlitune.results.rows import TrialRow
from nlitune.results.winner import find_winner
from nlitune.specs.loading import Catalog, load_catalog
from nlitune.specs.patterns import OptunaStudy, name_of
from nlitune.specs.spec import Parameters, digest
from nlitune.specs.study import StudySpec
from nlitune.storage.studies import read_by_uuid, read_studies
from nlitune.table import Table
from nlitune.workers.options import RunOptions
from nlitune.workers.run import Progress, Run, new_run

if TYPE_CHECKING:
    from nlitune.workers.local import LocalStudy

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
    progress: Progress = True,
    device: str = "auto",
    engine: str = "auto",
    workers: int = 1,
    threads: int | None = None,
    retry_failed: bool = False,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> Confirmation:
    """Train the parameters of a study's winner under new seeds, and sum up the scores.

    Each seed is an ordinary study, so only what is missing is trained. `baseline` also trains the
    network without premises. The other keywords are those of `optimize`.
    """
    if not isinstance(seeds, Integral) or not 1 <= seeds <= MOST_SEEDS:
        raise NlituneError(f"--seeds takes a count from 1 to {MOST_SEEDS:,}, not {seeds!r}.")
    options = RunOptions(
        device=device, engine=engine, workers=workers, threads=threads, retry_failed=retry_failed
    )
    winner = find_winner(storage, name := name_of(study))
    if source := winner.study.spec.confirms:
        raise NlituneError(f'"{name}" is one seed of a confirmation. Confirm "{source}".')
    networks = _networks(winner, baseline, load_catalog(config))
    unused = [s for s in range(FIRST_SEED, FIRST_SEED + seeds + 1) if s != winner.config.seed]
    with new_run(storage, Home.locate(), options) as run:
        studies = run.database.read(read_studies)
        started = {_training(each.spec): each for each in studies if each.spec.confirms}
        for local, seed in itertools.product(networks, unused[:seeds]):
            # The name follows the winner, so that a new winner never meets an old one's studies.
            label = f"{name}.confirm-{digest([winner.config.key, winner.config.max_epochs])}"
            label += f".seed{seed}"
            label += "" if local.spec.base.premises else ".no-premise"
            spec = local.spec.but(name=label, base=local.spec.base.but(seed=seed), confirms=name)
            if repeat := started.get(_training(spec)):
                label, spec = repeat.name, repeat.spec
            run.add(label, replace(local, spec=spec))
        run.execute(progress=progress)
        return run.database.read(_summarise, run, winner)


def _training(repeat: StudySpec) -> tuple[str, str, float]:
    """Equal for two repeats of one study's winner that end in one result."""
    config = repeat.only_trial
    return repeat.confirms, config.key, config.max_steps


def _networks(winner: TrialRow, baseline: bool, catalog: Catalog) -> list["LocalStudy"]:
    """The winner's own, and for the baseline the same without premises."""
    from nlitune.workers.local import ChangedError
    from nlitune.workers.resolving import locate, require_same_class, with_data

    spec, home = winner.study.spec.at(winner.parameters), Home.locate()
    try:
        whole = locate(spec, catalog, home, heed_toml=False)
        require_same_class(spec)
    except ChangedError as change:
        raise NlituneError(
            f'Since "{winner.study.name}" was run, {change}. Put that back.'
        ) from None
    if not baseline:
        return [whole]
    blind = spec.but(base=spec.base.but(premises=False))
    return [whole, with_data(blind, whole.dataset, catalog, home)]


def _summarise(connection: Connection, run: Run, winner: TrialRow) -> Confirmation:
    results = results_of(connection, read_by_uuid(connection, run.studies), predictions=True)
    scored = results.trials.query("state == 'COMPLETE'").drop_duplicates("study")
    whole, blind = scored[scored["premises"]], scored[~scored["premises"]]
    names = (opened.study.name for opened in run.studies.values())
    failed = tuple(name for name in names if name not in set(scored["study"]))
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
