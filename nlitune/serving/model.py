"""A saved model that labels pairs."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from nlitune.data.encoded import Texts
from nlitune.errors import NlituneError
from nlitune.metrics import scaled
from nlitune.serving.classifiers import classifier_contents, find_classifier
from nlitune.serving.folder import Contents, read_folder
from nlitune.serving.pair_files import gold_labels, label_meanings, read_new_pairs
from nlitune.serving.predictors import WordPredictor, load_predictor
from nlitune.serving.trust import importable_config
from nlitune.specs.trial import TrialConfig
from nlitune.training.engines import choose_device


class TrainedModel:
    """A model from `load_model`, `export` or `retrain`.

    `folder` is where it is saved, `labels` are its classes, `parameters` are its hyperparameters,
    and `provenance` says which study and trial it came from and how it scored.
    """

    def __init__(
        self, folder: Path, contents: Contents, config: TrialConfig, device: torch.device
    ) -> None:
        manifest = contents.manifest
        self.folder = folder
        self.labels = manifest.label_names
        self.parameters = dict(manifest.parameters)
        self.provenance: dict[str, Any] = manifest.provenance.model_dump()
        self.manifest = manifest
        self.known_pairs = contents.pairs
        self._predictor = load_predictor(folder, contents, config, device)

    def __repr__(self) -> str:
        origin = self.provenance["study"] or self.provenance["encoder"]
        return f"<TrainedModel of {origin} in {self.folder}>"

    def predict(
        self, premises: str | Iterable[str], hypotheses: str | Iterable[str]
    ) -> pd.DataFrame:
        """Label one pair, or each premise with the hypothesis at the same position.

        Returns a row for each pair, in order: `premise`, `hypothesis`, `prediction`, `p_LABEL`
        for each label's probability, and `unknown_words`, which were read as zero vectors. A
        transformer has `truncated` in its place, and a class that reads text has neither.
        """
        first, second = _sentences(premises, "premises"), _sentences(hypotheses, "hypotheses")
        if len(first) != len(second):
            raise NlituneError(
                f"There are {len(first):,} premises and {len(second):,} hypotheses. Each "
                "pair needs one of each."
            )
        table = self._label(first, second, [f"Pair {number + 1}" for number in range(len(first))])
        # So that the result lines up with the table that the sentences came from.
        return table.set_axis(premises.index) if isinstance(premises, pd.Series) else table

    def predict_file(
        self,
        file: str | os.PathLike[str],
        *,
        columns: Mapping[str, str | int] | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """`predict` for every row of a file in any format that a dataset may have.

        `columns` names the `premise`, `hypothesis` and `label` columns where they are neither the
        training data's nor the usual ones. If the file has labels, so has the result, as `label`.
        """
        found = read_new_pairs(Path(file), columns, self.manifest.columns, encoding)
        table = self._label(
            [pair.premise for pair in found.pairs],
            [pair.hypothesis for pair in found.pairs],
            [found.reading.where(pair.place) for pair in found.pairs],
        )
        if any(gold := gold_labels(found, label_meanings(found, self.manifest, self.known_pairs))):
            table.insert(2, "label", gold)
        return table

    def attention(self, premise: str, hypothesis: str) -> pd.DataFrame:
        """The weight that each premise word (a row) gives each hypothesis word (a column)."""
        texts, predictor = self._texts([premise], [hypothesis], ["The pair"]), self._predictor
        weights = predictor.attention(texts) if isinstance(predictor, WordPredictor) else None
        if weights is None:
            raise NlituneError(
                f'The model "{self.manifest.config.model}" has no attention to show. ebim, '
                "ebim_weighted, calypso and its ablations have."
            )
        return weights

    def _label(self, premises: list[str], hypotheses: list[str], places: list[str]) -> pd.DataFrame:
        scores, remarks = self._predictor.predict(self._texts(premises, hypotheses, places), places)
        scores = scores.reshape(-1, len(self.labels))
        if (temperature := self.manifest.temperature) != 1:
            scores = scaled(scores, temperature)
        probabilities = np.exp(scores).astype(float)
        return pd.DataFrame(
            {
                "premise": premises,
                "hypothesis": hypotheses,
                "prediction": [self.labels[best] for best in probabilities.argmax(1)],
                **{f"p_{label}": probabilities[:, at] for at, label in enumerate(self.labels)},
                **remarks,
            }
        )

    def _texts(self, premises: list[str], hypotheses: list[str], places: list[str]) -> Texts:
        for side in (premises, hypotheses):
            for sentence, place in zip(side, places, strict=True):
                if not isinstance(sentence, str):
                    raise NlituneError(f"{place}: a sentence must be text, not {sentence!r:.60}.")
        return Texts(premises if self.manifest.premises else [""] * len(premises), hypotheses)


def load_model(
    folder: str | os.PathLike[str],
    *,
    language: str = "en",
    device: str = "cpu",
    trust_code: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Load what `export` or `retrain` saved. It needs no database, corpus or vector file.

    `folder` may also be any Hugging Face classifier: its folder, its hub id, or the name of an
    embedding such as `nlideberta`, among whose checkpoints `language` chooses.

    A model of a user's own class loads only if the configuration names that class, or with
    `trust_code`, which runs the copy of its source that is in the folder.
    """
    path = Path(folder).expanduser()
    chosen = choose_device(device)
    if encoder := find_classifier(folder, language, config):
        contents = classifier_contents(encoder, language)
        return TrainedModel(encoder.folder, contents, contents.manifest.config, chosen)
    contents = read_folder(path)
    importable = importable_config(path, contents, trust_code=trust_code, config=config)
    return TrainedModel(path, contents, importable, chosen)


def _sentences(given: str | Iterable[str], name: str) -> list[str]:
    if not isinstance(given, Iterable) or isinstance(given, Mapping | set | pd.DataFrame):
        raise NlituneError(f"{name} must be a sentence or a list of them, not {given!r:.60}.")
    return [given] if isinstance(given, str) else list(given)
