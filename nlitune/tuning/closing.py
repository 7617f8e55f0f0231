"""After the search: choose the model, test it, and save it with what is known of it."""

import io
from collections.abc import Iterator, Sequence

import optuna
import torch

from nlitune import phrases
from nlitune.metrics import METRICS, top_share
from nlitune.results.learning import warning
from nlitune.results.loading import results_of
from nlitune.results.rows import TrialRow
from nlitune.results.tunings import Findings, write_findings
from nlitune.serving.folder import CARD, ERRORS, Destination
from nlitune.serving.model import TrainedModel
from nlitune.serving.saving import Trained, save_model
from nlitune.serving.untrained import save_untrained
from nlitune.specs.study import ENCODER
from nlitune.spreadsheet import write_csv
from nlitune.storage.studies import Record, read_by_uuid
from nlitune.training.scoring import tested
from nlitune.tuning.assessing import FEWEST_TO_JUDGE_BY, assess, wrong_pairs
from nlitune.tuning.budget import Budget
from nlitune.tuning.choosing import Choice, choose, untrained
from nlitune.tuning.outcome import Tuning, errors_of, model_card
from nlitune.tuning.searching import settings_of, tried
from nlitune.tuning.strategy import Strategy
from nlitune.workers.local import LocalStudy
from nlitune.workers.recording import record_test
from nlitune.workers.run import Run


def close(
    run: Run, strategy: Strategy, budget: Budget, device: torch.device, destination: Destination
) -> Tuning:
    """Nothing before this has scored a test pair with any model."""
    (opened,) = run.studies.values()
    local, rows = opened.local, tried(run)
    choice = choose(local, rows, strategy, budget, device)
    config, data, row = choice.config, choice.data, choice.row
    test = choice.outputs(data.test)
    zero_shot = None
    if row:
        run.database.write(record_test, row, tested(test, data))
        row = next(each for each in tried(run) if each.trial == row.trial)
    if strategy.candidate({ENCODER: config.embedding}).answers:
        zero_shot = untrained(local, config, device).outputs(data.test) if row else test
    findings = Findings(
        study=opened.study.name,
        metric=local.spec.metric,
        trials=sum(each.cell.is_done for each in rows),
        trial=row.trial if row else None,
        winner=settings_of(row.parameters) if row else {ENCODER: config.embedding},
        checkpoint=config.encoder.partition("@")[0],
        folds=config.folds,
        temperature=choice.temperature,
        more_time=_more_time(strategy, rows),
        cautions=[*_cautions(choice, opened.study.record)],
        errors=wrong_pairs(choice),
        **assess(choice, local, test, zero_shot),
    )
    model = _save(choice, row, local, findings, destination)
    write_findings(run.home, opened.study.uuid, findings)
    trials = run.database.read(lambda c: results_of(c, read_by_uuid(c, run.studies))).trials
    study = optuna.load_study(study_name=findings.study, storage=run.database.optuna_storage())
    return Tuning(model, study, trials, budget.spent, findings)


def _save(
    choice: Choice,
    row: TrialRow | None,
    local: LocalStudy,
    findings: Findings,
    destination: Destination,
) -> TrainedModel:
    errors = io.StringIO()
    write_csv(errors_of(findings), errors)
    notes = {CARD: model_card(findings, local.dataset.language), ERRORS: errors.getvalue()}
    if row and choice.weights:
        trained = Trained("tune", row, local, choice.weights, choice.temperature)
        return save_model(destination, row, trained, None, notes)
    config, temperature = choice.config, choice.temperature
    return save_untrained(destination, local, config, temperature, notes, metric=findings.metric)


def _cautions(choice: Choice, record: Record) -> Iterator[str]:
    outputs, gold = choice.dev, choice.data.dev.labels
    signs = {metric.column: metric.compute(outputs, gold) for metric in METRICS.values()} | {
        "dev_top_share": top_share(outputs.argmax(1)),
        "dev_pairs": len(gold),
        "majority_dev_accuracy": record.baselines["majority"]["dev"],
    }
    yield from filter(None, [warning("This model", signs)])
    if choice.row and choice.row.stop_reason == "deadline":
        yield f"Time ran out after {phrases.epoch(choice.row.epochs)} of its epochs."
    if (pairs := len(choice.data.test)) < FEWEST_TO_JUDGE_BY:
        yield f"With {phrases.count(pairs, 'test pair')}, the test scores say very little."


def _more_time(strategy: Strategy, rows: Sequence[TrialRow]) -> str:
    """Untried pairs and encoders promise much. Other settings do only while they bring gains."""
    point = strategy.promising_point(rows)
    if point is None:
        return "More time looks of little use: no untried setting promises a gain."
    needed = phrases.duration(1.2 * strategy.seconds_for(point, rows) + 30)
    return (
        f"More time looks useful. The same command goes on from here, and {needed} would allow "
        f"its next trial: {phrases.point(settings_of(point))}."
    )
