"""`nlitune optimize`."""

import shlex
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from nlitune.cli.console import Config, Storage, Studies, err

if TYPE_CHECKING:
    from nlitune.workers.run import Run

STUDY = "What is searched (each departure from a default is a suffix of the study's name)"
RUN = "How it is run (no part of a study's identity)"
LONG_PROTOCOL = 200
"""A run whose trials take at least this many epochs is told about the quick protocol."""


def optimize(
    studies: Studies = None,
    sampler: Annotated[
        str | None,
        Option(help="grid (the default), tpe, random, gp, cmaes or qmc.", rich_help_panel=STUDY),
    ] = None,
    space: Annotated[
        str | None,
        Option(help="The values to search. Default: the model's.", rich_help_panel=STUDY),
    ] = None,
    protocol: Annotated[
        str | None,
        Option(
            help="thesis, quick, finetune, yours.... Default: the model's.", rich_help_panel=STUDY
        ),
    ] = None,
    pruner: Annotated[
        str | None,
        Option(
            help="none, median, halving or hyperband. Default: median under TPE, else none.",
            rich_help_panel=STUDY,
        ),
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            help="The objective on dev: loss (the default), accuracy, f1 (macro) or mcc.",
            rich_help_panel=STUDY,
        ),
    ] = None,
    max_epochs: Annotated[
        int | None, Option(help="Stop each trial after so many epochs.", rich_help_panel=STUDY)
    ] = None,
    seed: Annotated[
        int | None,
        Option(help="Of weights, batches and samplers. Default: 0.", rich_help_panel=STUDY),
    ] = None,
    tag: Annotated[
        str | None, Option(help="Sets this study apart from its like.", rich_help_panel=STUDY)
    ] = None,
    precision: Annotated[
        str | None,
        Option(help="float32 (the default), tf32 or bfloat16.", rich_help_panel=STUDY),
    ] = None,
    warm_start: Annotated[
        list[str] | None,
        Option(
            metavar="GLOB",
            help="Begin at the best points of these finished studies on other datasets.",
            rich_help_panel=STUDY,
        ),
    ] = None,
    trials: Annotated[
        int | None, Option(help="The study's total, over all workers. Default: the grid's size.")
    ] = None,
    seeds: Annotated[int, Option(help="Repeat each study with so many consecutive seeds.")] = 1,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.", rich_help_panel=RUN)] = "auto",
    engine: Annotated[
        str, Option(help="auto, reference, fused or triton.", rich_help_panel=RUN)
    ] = "auto",
    workers: Annotated[int, Option(help="Processes on this machine.", rich_help_panel=RUN)] = 1,
    threads: Annotated[
        int | None,
        Option(help="For each worker. Default: its share of cores.", rich_help_panel=RUN),
    ] = None,
    parallel: Annotated[
        int, Option(help="A learning sampler's trials at a time.", rich_help_panel=RUN)
    ] = 4,
    lease_seconds: Annotated[
        float, Option(help="How long a silent worker keeps its cells.", rich_help_panel=RUN)
    ] = 60,
    checkpoint_seconds: Annotated[
        float, Option(help="The time between checkpoints.", rich_help_panel=RUN)
    ] = 60,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Try failed cells again.", rich_help_panel=RUN)
    ] = False,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """Run studies, or join the workers that are running them."""
    import nlitune

    def reporting(run: "Run") -> AbstractContextManager[None]:
        from nlitune.cli.progress import showing_progress_and_summary
        from nlitune.storage.url import in_command

        where = f" --storage {in_command(run.database.url)}" if storage else ""
        err.print(f"Results go to {run.database.label}. Watch them with: nlitune dashboard{where}")
        _mention_quick(run, (f" --config {shlex.quote(str(config))}" if config else "") + where)
        return showing_progress_and_summary(run)

    optimization = nlitune.optimize(
        studies or [],
        sampler=sampler,
        space=space,
        protocol=protocol,
        pruner=pruner,
        metric=metric,
        max_epochs=max_epochs,
        seed=seed,
        tag=tag,
        precision=precision,
        warm_start=warm_start,
        trials=trials,
        seeds=seeds,
        progress=reporting,
        device=device,
        engine=engine,
        workers=workers,
        threads=threads,
        parallel=parallel,
        lease_seconds=lease_seconds,
        checkpoint_seconds=checkpoint_seconds,
        retry_failed=retry_failed,
        storage=storage,
        config=config,
    )
    if not optimization.complete:
        raise typer.Exit(1)


def _mention_quick(run: "Run", places: str) -> None:
    specs = (opened.study.spec for opened in run.studies.values())
    longest = max(specs, key=lambda spec: spec.base.least_epochs)
    if (epochs := longest.base.least_epochs) >= LONG_PROTOCOL:
        command = ["nlitune", "optimize", "--study", longest.base_name, "--protocol", "quick"]
        err.print(
            f'Under protocol "{longest.protocol}" an unpruned trial runs at least {epochs} '
            f"epochs, which can take hours on a CPU. For a first look:\n"
            f"  {shlex.join(command)}{places}"
        )
