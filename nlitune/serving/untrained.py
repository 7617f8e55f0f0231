"""A checkpoint with no training, as a model folder that answers in a dataset's labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from nlitune.data.meanings import match
from nlitune.errors import NlituneError
from nlitune.models.heads import select_outputs
from nlitune.serving.classifiers import untrained_contents
from nlitune.serving.folder import Destination
from nlitune.serving.model import TrainedModel
from nlitune.specs.trial import TrialConfig
from nlitune.training.networks import untrained_transformer
from nlitune.workers.local import LocalStudy


def save_untrained(
    destination: Destination,
    local: LocalStudy,
    config: TrialConfig,
    temperature: float = 1.0,
    notes: Mapping[str, str] | None = None,
    **origin: Any,
) -> TrainedModel:
    """Write the model whose answers are `untrained_outputs`. `origin` goes to its `Provenance`.

    No linear layer can add up probabilities. So outputs that fold into one class all stay, each
    under that class's name, and predicting adds them up.
    """
    data = local.data(config)
    labels, transformer = data.label_names, untrained_transformer(config, data)
    encoder, network = transformer.encoder, transformer.standalone()
    groups = match(encoder.labels, labels)
    if groups is None:
        raise NlituneError(f"{config.encoder} does not answer in {', '.join(labels)} untrained.")
    names = {at: label for label, group in zip(labels, groups, strict=True) for at in group}
    select_outputs(network, encoder, [[at] for at in names])
    origin.setdefault("study_uuid", destination.study_uuid)
    command, study, _ = destination.origin
    origin |= {"command": command, "study": study}
    contents = untrained_contents(config, labels, local.dataset.settings, **origin)
    calibrated = contents.manifest.model_copy(update={"temperature": temperature})
    contents = replace(contents, manifest=calibrated)
    destination.write(
        contents,
        lambda folder: encoder.save(network, folder, [*names.values()], transformer.max_length),
        notes,
    )
    return TrainedModel(destination.folder, contents, config, torch.device("cpu"))
