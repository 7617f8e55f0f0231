"""A Hugging Face classifier that nlitune has not trained, as the contents of a model folder."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nlitune.data.corpora.pairs import label_name
from nlitune.data.encoders import Encoder, locate_encoder
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.models.hub_files import read_labels
from nlitune.serving.folder import Contents
from nlitune.serving.manifest import MANIFEST, Manifest, Provenance
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.embeddings import EmbeddingSpec
from nlitune.specs.loading import load_catalog
from nlitune.specs.spec import Table
from nlitune.specs.trial import TrialConfig

_HUB_ID = re.compile(r"(?:https://huggingface\.co/)?((\w[\w.-]*)/\w[\w.-]*(@[\w./-]+)?)")


def find_classifier(
    name: str | os.PathLike[str], language: str, config: str | os.PathLike[str] | None
) -> Encoder | None:
    """The checkpoint that a folder, an embedding's name or a hub id stands for, in that order.

    None for a folder of nlitune's own.
    """
    path, source = Path(name).expanduser(), None
    if (path / MANIFEST).exists():
        return None
    if (path / "config.json").exists():
        source = EmbeddingSpec(name="mine", files={}, encoder={"other": path.resolve()})
    elif isinstance(name, str):
        named, hub_id = load_catalog(config).embeddings.get(name), _HUB_ID.fullmatch(name)
        if named and named.kind == "encoder":
            source = named
        elif hub_id and not Path(hub_id[2]).is_dir():  # or it is a slip in a folder's path
            source = EmbeddingSpec(name="mine", files={}, encoder={"other": hub_id[1]})
    if source is None:
        problem = f"has no {MANIFEST} and no config.json" if path.is_dir() else "is not a folder"
        raise NlituneError(
            f"{name} {problem}. A model is a folder from `nlitune export` or `nlitune retrain`, "
            "a Hugging Face classifier's folder or id (owner/name), or an NLI encoder's name, "
            "such as nlideberta."
        )
    return locate_encoder(source, language, Home.locate())


def classifier_contents(encoder: Encoder, language: str) -> Contents:
    """A checkpoint as it is, with its own labels, and no dataset of ours behind it."""
    config = TrialConfig(
        dataset="",
        model="transformer",
        embedding=encoder.name,
        encoder=encoder.label,
        import_path="nlitune.models.transformer:Transformer",
        reads="tokens",
    )
    labels = tuple(dict.fromkeys(map(label_name, read_labels(encoder.folder))))
    usual = DatasetSpec.model_construct(name="", language=language).settings
    return untrained_contents(config, labels, usual)


def untrained_contents(
    config: TrialConfig, labels: Sequence[str], dataset_settings: Table, **origin: Any
) -> Contents:
    """`origin` has whatever else is known of its `Provenance`."""
    origin = {"command": "untrained", "study": "", "study_uuid": "", "results": {}} | origin
    language = dataset_settings["language"]
    provenance = Provenance.of(config, trial=None, language=language, protocol={}, **origin)
    manifest = Manifest(
        config=config,
        parameters={},
        label_names=tuple(labels),
        dataset_settings=dataset_settings,
        provenance=provenance,
    )
    return Contents(manifest, {}, None, None)
