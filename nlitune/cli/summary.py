"""Studies in print: the closing summary of a run, and the tables that `status` shares with it."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nlitune import phrases
from nlitune.cli.console import out, print_named_rows, print_table
from nlitune.metrics import shown_with
from nlitune.report import advice
from nlitune.results.ranking import NONE_FEASIBLE, standing
from nlitune.results.rows import TrialRow
from nlitune.results.status import StudyStatus
from nlitune.storage.cells import CellState

MOST_IN_FULL = 3
"""Beyond so many studies, each gets a row and not a paragraph."""


def print_summary(studies: Sequence[StudyStatus]) -> None:
    """Each study's winner, beside the majority baseline, and what limits it."""
    if len(studies) <= MOST_IN_FULL:
        for study in studies:
            _print_study(study)
    else:
        out.print()
        objectives = " or ".join(dict.fromkeys(study.metric.title for study in studies))
        print_named_rows(
            ("study", "done", f"winner by {objectives}", "dev", "test", "majority"),
            map(_row, studies),
        )
    print_warnings(studies)
    won = [study for study in studies if study.best and not study.study.spec.confirms]
    for warning in dict.fromkeys(filter(None, map(_leak, won))):
        out.print(f"\n! {warning}")
    for extension in _extensions(won):
        out.print(f"\n{advice.EXTEND}\n\n{textwrap.indent(extension, '    ')}")
    print_failures(studies)


def print_cells(study: StudyStatus, state: CellState) -> None:
    """The best so far of each started cell in this state."""
    cells = [cell for cell in study.cells if cell.state == state and cell.epochs]
    if cells:
        metrics = shown_with(study.metric)
        out.print(f"\n{study.study.name}: {state} cells, best so far")
        print_table(
            ("trial", "parameters", "epochs", "best", *(metric.title for metric in metrics)),
            (
                (
                    cell.trial,
                    phrases.point(_varying(study, cell)),
                    *map(phrases.epoch, (cell.epochs, cell.best_epoch)),
                    *(metric.text(cell.get(metric.column)) for metric in metrics),
                )
                for cell in sorted(cells, key=standing)
            ),
        )


def print_warnings(studies: Sequence[StudyStatus]) -> None:
    """The studies whose best trial has learnt nothing, and what to try."""
    if lines := [f"! {study.study.name}: {study.warning}" for study in studies if study.warning]:
        out.print("\n".join(["", *lines, f"  {advice.NOTHING_LEARNT}"]))


def print_failures(studies: Sequence[StudyStatus]) -> None:
    """The cells that have failed for good, under their errors."""
    failed = defaultdict(list)
    for study in studies:
        for cell in study.cells:
            if cell.state == "failed":
                failed[cell.get("error")].append(
                    f"{study.study.name}: {phrases.point(cell.parameters)}"
                )
    for error, cells in failed.items():
        out.print("\n  ".join([f"\nFailed: {error}", *cells]))
    if failed:
        out.print("`nlitune optimize --retry-failed` tries them again.")


def _print_study(study: StudyStatus) -> None:
    reasons = [cell.stop_reason for cell in study.cells if cell.state == "done"]
    notes = [f"{reasons.count(word)} {word}" for word in ("pruned", "diverged") if word in reasons]
    out.print(
        f"\n{study.study.name}: {len(reasons)} of {len(study.cells)} trials done"
        + (f" ({', '.join(notes)})" if notes else ""),
        style="bold",
    )
    best = study.best
    if best is None:
        if not all(cell.is_feasible for cell in study.cells):
            out.print(f"  So far {NONE_FEASIBLE}")
        return
    majority = study.study.record.baselines["majority"]
    title, metric = "Winner" if study.is_complete else "Best so far", study.metric
    out.print(f"  {title} by {metric.title}: trial {best.trial}, {phrases.point(best.parameters)}")
    at, epochs = map(phrases.epoch, (best.best_epoch, best.epochs))
    out.print(f"  {metric.title} {metric.text(best.value)} at epoch {at} of {epochs}")
    for split in ("dev", "test"):
        if (score := best.get(f"{split}_accuracy")) is not None:
            baselines = f"majority class {majority[split]:.1%}"
            if best.zero_shot:
                baselines += f", untrained {best.zero_shot[f'{split}_accuracy']:.1%}"
            out.print(f"  {split} accuracy {score:.1%} ({baselines})")
    untrained = best.zero_shot.get(metric.column)
    if metric.cost(untrained) <= best.dev_score:
        out.print(
            f"  Tuning has not beaten the untrained checkpoint, whose {metric.title} is "
            f"{metric.text(untrained)}."
        )
    if best.stop_reason == "max_epochs" and not best.get("converged"):
        why = "its last epoch was its best" if at == epochs else "the cap came soon after its best"
        out.print(f"  It may not have converged: {why}. Try a higher --max-epochs.")


def _leak(study: StudyStatus) -> str:
    record, dataset = study.study.record, study.study.spec.base.dataset
    leaked, pairs = (record.leaks or {}).get("dev", 0), record.pairs["dev"]
    return advice.leak_warning(dataset, leaked, pairs) if advice.leaks_badly(leaked, pairs) else ""


def _extensions(studies: Sequence[StudyStatus]) -> Iterator[str]:
    """For each kind of finished grid, how to widen it past each dataset's winner."""
    kinds = defaultdict(list)
    for study in studies:
        spec, best = study.study.spec, study.best
        if best and study.is_complete and spec.sampler == "grid":
            alike = spec.fingerprint, spec.pruner, spec.metric, spec.base.tag, spec.base.precision
            kinds[alike].append(best)
    for rows in kinds.values():
        winners = {
            spec.base.dataset: (spec.base_name, row.parameters, spec.space.grid())
            for row in sorted(rows, key=standing, reverse=True)
            for spec in [row.study.spec]
        }
        like, seeds = rows[0].study.spec, {row.study.spec.base.seed for row in rows}
        options = {"pruner": like.pruner, "metric": like.choices.get("metric")}
        options |= like.base.model_dump(include={"tag", "precision"})
        options |= {"protocol": like.protocol, "max-epochs": like.base.max_epochs}
        options |= {"seed": min(seeds), "seeds": len(seeds)}
        if text := advice.wider_grid(
            like.space.name, winners.values(), options, studies[0].options
        ):
            yield text


def _row(study: StudyStatus) -> tuple[str, ...]:
    best = study.best
    return (
        study.study.name,
        f"{study.counts['done']}/{len(study.cells)}",
        phrases.point(_varying(study, best)) if best else "",
        phrases.percent(best.get("dev_accuracy")) if best else "",
        phrases.percent(best.get("test_accuracy")) if best else "",
        phrases.percent(study.study.record.baselines["majority"]["test"]),
    )


def _varying(study: StudyStatus, cell: TrialRow) -> dict[str, object]:
    """The cell's parameters, less those that the space fixes."""
    return {name: value for name, value in cell.parameters.items() if name in study.varied}
