"""Studies in print: the closing summary of a run, and the tables that `status` shares with it."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nlitune import phrases
from nlitune.cli.console import out, print_named_rows, print_table
from nlitune.report import advice
from nlitune.results.status import CellStatus, StudyStatus
from nlitune.storage.cells import CellState

MOST_IN_FULL = 3
"""Beyond so many studies, each gets a row and not a paragraph."""


def print_summary(studies: Sequence[StudyStatus]) -> None:
    """Each study's winner by dev loss, beside the majority baseline, and what limits it."""
    if len(studies) <= MOST_IN_FULL:
        for study in studies:
            _print_study(study)
    else:
        out.print()
        print_named_rows(
            ("study", "done", "winner by dev loss", "dev", "test", "majority"),
            map(_row, studies),
        )
    won = [study for study in studies if study.best and not study.study.settings.confirms]
    for warning in dict.fromkeys(filter(None, map(_leak, won))):
        out.print(f"\n! {warning}")
    for extension in _extensions(won):
        out.print(f"\n{advice.EXTEND}\n\n{textwrap.indent(extension, '    ')}")
    print_failures(studies)


def print_cells(study: StudyStatus, state: CellState) -> None:
    """The best so far of each started cell in this state."""
    cells = [cell for cell in study.cells if cell.state == state and cell.epochs]
    if cells:
        out.print(f"\n{study.study.name}: {state} cells, best so far")
        print_table(
            ("trial", "parameters", "epochs", "best", "dev loss", "dev"),
            (
                (
                    cell.trial,
                    phrases.point(_varying(study, cell)),
                    *map(phrases.epoch, (cell.epochs, cell.best_epoch)),
                    phrases.loss(cell.dev_loss),
                    phrases.percent(cell.dev_accuracy),
                )
                for cell in sorted(cells, key=lambda cell: cell.dev_loss or float("inf"))
            ),
        )


def print_failures(studies: Sequence[StudyStatus]) -> None:
    """The cells that have failed for good, under their errors."""
    failed = defaultdict(list)
    for study in studies:
        for cell in study.cells:
            if cell.state == "failed":
                failed[cell.error].append(f"{study.study.name}: {phrases.point(cell.parameters)}")
    for error, cells in failed.items():
        out.print("\n  ".join([f"\nFailed: {error}", *cells]))
    if failed:
        out.print("Each was tried three times. `nlitune optimize --retry-failed` tries them again.")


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
        return
    majority = study.study.record.baselines["majority"]
    title = "Winner by dev loss" if study.is_complete else "Best so far by dev loss"
    out.print(f"  {title}: trial {best.trial}, {phrases.point(best.parameters)}")
    at, epochs = map(phrases.epoch, (best.best_epoch, best.epochs))
    out.print(f"  dev loss {phrases.loss(best.dev_loss)} at epoch {at} of {epochs}")
    for split, score in (("dev", best.dev_accuracy), ("test", best.test_accuracy)):
        if score is not None:
            out.print(f"  {split} accuracy {score:.1%} (majority class {majority[split]:.1%})")
    if best.stop_reason == "max_epochs" and not best.converged:
        why = "its last epoch was its best" if at == epochs else "the cap came soon after its best"
        out.print(f"  It may not have converged: {why}. Try a higher --max-epochs.")


def _leak(study: StudyStatus) -> str:
    record, dataset = study.study.record, study.study.settings.dataset
    leaked = (record.leaks or {}).get("dev")
    leak = advice.leak(dataset, record.pairs["test"], leaked, record.pairs["dev"])
    return advice.leak_warning(dataset, *leak) if leak else ""


def _extensions(studies: Sequence[StudyStatus]) -> Iterator[str]:
    """For each kind of finished grid, how to widen it past each dataset's winner."""
    kinds = defaultdict(list)
    for study in studies:
        spec, best = study.study.settings, study.best
        if best and study.is_complete and spec.sampler == "grid":
            kinds[spec.fingerprint, spec.pruner, spec.tag, spec.precision].append((best, spec))
    for alike in kinds.values():
        winners = {
            spec.dataset: (spec.base_name, best.parameters, spec.space.grid())
            for best, spec in sorted(alike, key=lambda both: -(both[0].dev_loss or 0))
        }
        like, seeds = alike[0][1], {spec.seed for _, spec in alike}
        options = like.model_dump(include={"pruner", "tag", "precision"})
        options |= {"protocol": like.protocol.name, "max-epochs": like.protocol.max_epochs}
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
        phrases.percent(best.dev_accuracy) if best else "",
        phrases.percent(best.test_accuracy) if best else "",
        phrases.percent(study.study.record.baselines["majority"]["test"]),
    )


def _varying(study: StudyStatus, cell: CellStatus) -> dict[str, object]:
    """The cell's parameters, less those that the space fixes."""
    return {name: value for name, value in cell.parameters.items() if name in study.varied}
