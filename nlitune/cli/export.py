"""`nlitune export` and `nlitune retrain`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nlitune import phrases
from nlitune.cli.console import Config, Device, Storage, number_or_word, out

if TYPE_CHECKING:
    from nlitune.serving.model import TrainedModel


Study = Annotated[str, typer.Option(help="The study's full name, as `nlitune status` shows it.")]
Folder = Annotated[Path, typer.Option("--out", help="The model folder to write.")]
Trial = Annotated[int | None, typer.Option(help="A trial's number. Default: the winner.")]
Rows = Annotated[
    str,
    typer.Option(
        metavar="N|all", help="Rows of the vector file to keep beside the corpus's own words."
    ),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a model of another origin in that folder.")
]


def export(
    study: Study,
    folder: Folder,
    trial: Trial = None,
    vocabulary: Rows = "100000",
    overwrite: Overwrite = False,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """Save a study's winner, as it is, in a self-contained model folder."""
    import nlitune

    _summarise(
        nlitune.export(
            study,
            out=folder,
            trial=trial,
            vocabulary=number_or_word(vocabulary),
            overwrite=overwrite,
            config=config,
            storage=storage,
        )
    )


def retrain(
    study: Study,
    folder: Folder,
    trial: Trial = None,
    dataset: Annotated[str | None, typer.Option(help="Default: the study's own.")] = None,
    protocol: Annotated[str | None, typer.Option(help="Default: the study's own.")] = None,
    max_epochs: Annotated[
        int | None, typer.Option(help="Default: the study's cap, or that of --protocol.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Default: the study's own.")] = None,
    precision: Annotated[
        str | None, typer.Option(help="float32, tf32 or bfloat16. Default: the study's own.")
    ] = None,
    device: Device = "auto",
    engine: Annotated[str, typer.Option(help="auto, reference or fused.")] = "auto",
    threads: Annotated[int | None, typer.Option(help="CPU cores to train on.")] = None,
    vocabulary: Rows = "100000",
    overwrite: Overwrite = False,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """Train a study's winning parameters again, on its dataset or another, and save the model."""
    import nlitune
    from nlitune.cli.progress import showing_progress

    _summarise(
        nlitune.retrain(
            study,
            out=folder,
            trial=trial,
            dataset=dataset,
            protocol=protocol,
            max_epochs=max_epochs,
            seed=seed,
            precision=precision,
            progress=showing_progress,
            device=device,
            engine=engine,
            threads=threads,
            vocabulary=number_or_word(vocabulary),
            overwrite=overwrite,
            config=config,
            storage=storage,
        )
    )


def _summarise(model: "TrainedModel") -> None:
    from nlitune.metrics import METRICS, describe

    origin, results = model.provenance, model.provenance["results"]
    how = f", trained again on {origin['dataset']}," if origin["command"] == "retrain" else ""
    out.print(f"Saved trial {origin['trial']} of {origin['study']}{how} in {model.folder}")
    out.print(f"  {phrases.point(model.parameters)}")
    out.print(
        f"  epoch {phrases.epoch(results['best_epoch'])} of {phrases.epoch(results['epochs'])}: "
        f"{describe(METRICS[origin['metric']], results.get)}, "
        f"test accuracy {results['test_accuracy']:.1%}"
    )
    out.print(f"Use it: nlitune predict {shlex.quote(str(model.folder))} FILE")
