"""`nlitune list`."""

from typing import TYPE_CHECKING

from nlitune import phrases
from nlitune.cli.console import Config, out, print_table

if TYPE_CHECKING:
    from nlitune.specs.protocols import Protocol
    from nlitune.specs.spaces import Space


def list_catalog(config: Config = None) -> None:
    """Show what can be run, and which inputs are at hand."""
    from nlitune.data.sources import dataset_availability, embedding_availability
    from nlitune.home import Home
    from nlitune.specs.loading import load_catalog

    catalog, home = load_catalog(config), Home.locate()
    languages = sorted({dataset.language for dataset in catalog.datasets.values()})
    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("dataset", "language", "files"): [
            (name, dataset.language, dataset_availability(dataset, home))
            for name, dataset in catalog.datasets.items()
        ],
        ("model", "default space", "default protocol"): [
            (name, model.space, model.protocol) for name, model in catalog.models.items()
        ],
        ("embedding", *languages): [
            (name, *(embedding_availability(embedding, each, home) for each in languages))
            for name, embedding in catalog.embeddings.items()
        ],
        ("space", "cells", "values"): [
            (name, space.size or "no grid", _values(space))
            for name, space in catalog.spaces.items()
        ],
        ("protocol", "rule"): [(name, _rule(each)) for name, each in catalog.protocols.items()],
        ("group", "studies", "parts"): [
            (name, len(g.studies), " × ".join(map("/".join, (g.datasets, g.models, g.embeddings))))
            for name, g in catalog.groups.items()
        ],
    }
    for headings, rows in tables.items():
        print_table(headings, rows)
        out.print()
    out.print(
        "A study is any DATASET-MODEL-EMBEDDING: nlitune optimize --study assin2-concat-fasttext"
    )


def _values(space: "Space") -> str:
    return "; ".join(
        f"{name} {' '.join(map(phrases.value, axis))}"
        if isinstance(axis, tuple)
        else f"{name} {axis.low} to {axis.high}"
        for name, axis in space.axes.items()
    )


def _rule(protocol: "Protocol") -> str:
    if not protocol.continuable:
        length = f"a {protocol.schedule} schedule over {protocol.max_epochs} epochs"
        return f"batches of {protocol.batch_size}; {protocol.optimizer}, {length}"
    score = protocol.select.replace("_", " ")
    stop = (
        f"no better {score} for {protocol.patience} epochs"
        if protocol.stop == "patience"
        else f"training loss gains at most {protocol.min_gain} in {protocol.patience} epochs"
    )
    cap = f", or at epoch {protocol.max_epochs}" if protocol.max_epochs else ""
    return f"batches of {protocol.batch_size}; stop when {stop}{cap}"
