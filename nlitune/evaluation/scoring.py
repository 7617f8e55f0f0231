"""`nlitune.evaluate`: a model's scores on any labelled pairs."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn import metrics

from nlitune.data.corpora.cells import label_name
from nlitune.data.corpora.pairs import Pair, PairFile
from nlitune.data.given import file_to_score
from nlitune.data.identity import KnownPairs
from nlitune.data.labels import in_order
from nlitune.data.meanings import is_position
from nlitune.data.splits import read_splits
from nlitune.errors import NlituneError, suggest
from nlitune.evaluation.display import Tabulated, points
from nlitune.evaluation.training_data import find_pairs, own_dataset
from nlitune.home import Home
from nlitune.results.learning import ONE_CLASS
from nlitune.serving.answers import by_name, in_labels
from nlitune.serving.manifest import Manifest
from nlitune.serving.model import TrainedModel, load_model
from nlitune.serving.pair_files import label_meanings, labelled_pairs, read_new_pairs
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.loading import Catalog, load_catalog
from nlitune.table import Table

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Tabulated):
    """What `evaluate` returns. Every score is a fraction.

    Attributes:
        pairs: How many labelled pairs were scored.
        macro_f1: The mean F1 over the labels that occur as gold or as predicted.
        classes: `precision`, `recall`, `f1` and `support`, by label.
        confusion: Counts, with a row for each gold label and a column for each predicted one.
        slices: `pairs` and `accuracy` for each value of the column `by`; empty without one.
        predictions: Each pair's `premise`, `hypothesis`, `label` and `prediction`.
        errors: The wrong ones of those, with the probability of each `prediction` as
            `confidence`, the highest first.
    """

    pairs: int
    accuracy: float
    macro_f1: float
    classes: pd.DataFrame
    confusion: pd.DataFrame
    slices: pd.DataFrame
    predictions: pd.DataFrame
    errors: pd.DataFrame

    @classmethod
    def of(
        cls,
        pairs: Sequence[Pair],
        predicted: Sequence[str],
        by: str | None,
        confidence: Sequence[float],
    ) -> "Evaluation":
        table = pd.DataFrame([pair[:3] for pair in pairs], columns=Pair._fields[:3])
        table["prediction"] = predicted
        gold = [pair.label for pair in pairs]
        labels = list(in_order({*gold, *predicted}))
        scores = metrics.precision_recall_fscore_support(
            gold, predicted, labels=labels, zero_division=0
        )
        classes = pd.DataFrame(
            dict(zip(("precision", "recall", "f1", "support"), scores, strict=True)), labels
        ).astype({"support": int})
        confusion = pd.crosstab(table["label"], table["prediction"])
        right = table["label"] == table["prediction"]
        groups = pd.Series([pair.group if by else None for pair in pairs], name=by)
        return cls(
            pairs=len(pairs),
            accuracy=float(metrics.accuracy_score(gold, predicted)),
            macro_f1=float(classes["f1"].mean()),
            classes=classes,
            confusion=confusion.reindex(index=labels, columns=labels, fill_value=0),
            slices=right.groupby(groups).agg(pairs="size", accuracy="mean"),
            predictions=table,
            errors=errors_among(table.assign(confidence=confidence)),
        )

    def to_dict(self) -> dict[str, Any]:
        scores = {"pairs": self.pairs, "accuracy": self.accuracy, "macro_f1": self.macro_f1}
        tables = {"classes": self.classes, "confusion": self.confusion, "slices": self.slices}
        return scores | {name: table.to_dict("index") for name, table in tables.items()}

    def tables(self) -> list[Table]:
        by_class = [
            [label, *map(points, scores), f"{support:,}"]
            for label, *scores, support in self.classes.itertuples()
        ]
        means = map(points, self.classes[["precision", "recall", "f1"]].mean())
        tables = [
            Table(
                f"Accuracy {self.accuracy:.1%} and macro F1 {self.macro_f1:.1%}",
                "Scores are in percent. A class that is never predicted has a precision of 0.",
                ["class", "precision", "recall", "F1", "pairs"],
                [*by_class, ["macro average", *means, f"{self.pairs:,}"]],
            ),
            Table(
                "Confusion matrix",
                "A row for each gold label, and a column for each predicted one.",
                ["gold", *self.confusion.columns],
                [[label, *(f"{n:,}" for n in row)] for label, *row in self.confusion.itertuples()],
            ),
            Table(
                f"Accuracy by {self.slices.index.name}",
                "Accuracy is in percent.",
                [str(self.slices.index.name), "pairs", "accuracy"],
                [
                    [value or "(blank)", f"{pairs:,}", points(accuracy)]
                    for value, pairs, accuracy in self.slices.itertuples()
                ],
            ),
        ]
        return [table for table in tables if table.rows]


def evaluate(
    model: TrainedModel | str | os.PathLike[str],
    data: str | os.PathLike[str] | pd.DataFrame,
    *,
    map: Mapping[str, str] | None = None,
    by: str | int | None = None,
    columns: Mapping[str, str | int] | None = None,
    encoding: str | None = None,
    language: str = "en",
    device: str = "cpu",
    trust_code: bool = False,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Score a model on labelled pairs. Warnings go to the `nlitune` logger.

    Args:
        model: A `TrainedModel`, or what `load_model` then opens with `device`, `trust_code`,
            `config`, and the dataset's language or else `language`.
        data: A file in any format that a dataset may have, or a DataFrame. A dataset's name,
            a folder of splits or a hub id stands for its test split.
        map: Renames predicted labels to the data's, such as `{"neutral": "0"}`, where their names
            do not say which is which.
        by: A column. Each of its values gets an accuracy of its own.
        columns: The file's `premise`, `hypothesis` and `label` columns, where they are neither
            the training data's nor the usual ones.
        encoding: The file's, where it is not to be detected.
        storage: The database's URL. It says where the pairs are that were given as DataFrames.
    """
    catalog = load_catalog(config)
    is_named = isinstance(data, str) and "/" not in data and not Path(data).is_file()
    is_named = is_named and (data in catalog.datasets or not Path(data).is_dir())
    if not isinstance(model, TrainedModel):
        if is_named and data in catalog.datasets:
            language = catalog.datasets[str(data)].language
        model = load_model(
            model, language=language, device=device, trust_code=trust_code, config=config
        )
    given, manifest, known = _renaming(model, map or {}), model.manifest, model.known_pairs
    if manifest.config.dataset and not known:
        known = find_pairs(manifest, catalog, storage)
    if is_named:
        if columns or encoding:
            raise NlituneError(f'Columns and an encoding describe a file, and "{data}" is none.')
        own = own_dataset(manifest, catalog, storage) if data == manifest.config.dataset else None
        splits = read_splits(own or _dataset(str(data), catalog), Home.locate(), group_column=by)
        pairs = splits.parts["test"].pairs
    else:
        is_path = isinstance(data, str | os.PathLike)
        source = file_to_score(data, catalog, Home.locate()) if is_path else data
        file = read_new_pairs(
            source, columns, manifest.columns, encoding, needs_labels=True, group_column=by
        )
        pairs = _labelled(file, manifest, known, set(given.values()))
    gold = {pair.label for pair in pairs}
    renamed = by_name(model.labels, gold) | given
    if not (manifest.config.dataset or given) and any(is_position(label) for label in model.labels):
        raise NlituneError(
            f"The model's labels, {', '.join(model.labels)}, do not say what they mean. Say what "
            f'the data calls each, as in --map "{model.labels[0]}={min(gold)}".'
        )
    _check_labels(gold, set(renamed.values()))
    if model.provenance["trial"] is not None:
        _warn_of_leaks(pairs, manifest.config.dataset, known)
    answers = model.predict([pair.premise for pair in pairs], [pair.hypothesis for pair in pairs])
    chances = in_labels(answers, renamed)
    predicted = list(answers["prediction"].map(renamed) if given else chances.idxmax(axis=1))
    confidence = chances.to_numpy()[range(len(pairs)), chances.columns.get_indexer(predicted)]
    evaluation = Evaluation.of(pairs, predicted, None if by is None else str(by), confidence)
    _warn_of_one_class(evaluation.confusion)
    return evaluation


def _labelled(
    file: PairFile, manifest: Manifest, known: KnownPairs | None, mapped_to: set[str]
) -> list[Pair]:
    """A label that `map` names is the file's own, whatever the training data meant by it."""
    meant = label_meanings(file, manifest, known)
    unsaid = {pair.label for pair in file.pairs} - meant.keys() - mapped_to
    if codes := {key: to for key, to in manifest.label_map.items() if label_name(key) in unsaid}:
        raise NlituneError(
            f"{file.reading.file} has numbers for labels, which need not mean what they did in "
            "the model's training data. Say what they mean with --map, or define a dataset with "
            "its own labels. If they do mean the same, that is: "
            + " ".join(f'--map "{to}={key}"' for key, to in codes.items())
        )
    return labelled_pairs(file, {key: to for key, to in meant.items() if key not in mapped_to})


def _renaming(model: TrainedModel, given: Mapping[str, str]) -> dict[str, str]:
    """What the user calls some of the model's labels."""
    renamed = {}
    for old, new in given.items():
        if (label := label_name(str(old))) not in model.labels:
            raise NlituneError(
                f'--map {old}={new}: the model has no label "{old}". The left side is one of '
                f"{', '.join(model.labels)}, and the right side is what the data calls it."
            )
        renamed[label] = label_name(str(new))
    return renamed


def _dataset(name: str, catalog: Catalog) -> DatasetSpec:
    if name not in catalog.datasets:
        raise NlituneError(f'"{name}" is no file and no dataset. {suggest(name, catalog.datasets)}')
    return catalog.datasets[name]


def _check_labels(gold: set[str], possible: set[str]) -> None:
    """Refuse labels that look like other names for the model's, which would all count as wrong."""
    unknown, unused = in_order(gold - possible), in_order(possible - gold)
    if unknown and unused:
        raise NlituneError(
            f"The data has labels that the model never gives: {', '.join(unknown)}. The model "
            f"gives labels that the data lacks: {', '.join(unused)}. Rename the model's, for "
            f'instance with --map "{unused[0]}={unknown[0]}".'
        )
    if unknown:
        logger.warning("The model never gives %s, so those pairs are wrong.", ", ".join(unknown))


def _warn_of_leaks(pairs: list[Pair], trained_on: str, known: KnownPairs | None) -> None:
    if known is None:
        logger.warning(
            "Not checked for training pairs: this model's folder has no hashes of them, and the "
            "files of %s are not here as they were. A new export has the hashes.",
            trained_on,
        )
    elif seen := known.count_trained_on(pairs):
        logger.warning(
            "%s of the %s pairs also occur in the training split of %s, as they are or with the "
            "sentences swapped. The scores may be too high.",
            f"{seen:,}",
            f"{len(pairs):,}",
            trained_on,
        )


def _warn_of_one_class(confusion: pd.DataFrame) -> None:
    predicted, gold = (confusion.sum(axis=axis) / confusion.to_numpy().sum() for axis in (0, 1))
    label = predicted.idxmax()
    if gold[label] < ONE_CLASS <= predicted[label]:
        logger.warning(
            'Nearly all predictions are one class: "%s" is given to %.1f%% of the pairs, and is '
            "right for %.1f%%.",
            label,
            100 * predicted[label],
            100 * gold[label],
        )


def errors_among(answers: pd.DataFrame) -> pd.DataFrame:
    """The rows whose `prediction` is not their `label`, with the highest `confidence` first."""
    wrong = answers[answers["label"] != answers["prediction"]]
    return wrong.sort_values("confidence", ascending=False, kind="stable")
