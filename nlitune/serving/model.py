"""A saved model that labels pairs."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from nlitune.data.encoded import BLANK, TokenIds
from nlitune.data.text import Tokenizer
from nlitune.errors import NlituneError
from nlitune.models.building import Classifier, build_model
from nlitune.serving.folder import Contents, read_folder
from nlitune.serving.pair_files import gold_labels, read_new_pairs
from nlitune.serving.trust import spec_of_folder
from nlitune.specs.models import ModelSpec
from nlitune.training.engines import choose_device
from nlitune.training.reference import predict, word_ids
from nlitune.training.task import seeded_torch

logger = logging.getLogger(__name__)

Words = list[str]


class TrainedModel:
    """A model from `load_model`, `export` or `retrain`.

    `folder` is where it is saved, `labels` are its classes, `parameters` are its hyperparameters,
    and `provenance` says which study and trial it came from and how it scored.
    """

    def __init__(
        self, folder: Path, contents: Contents, spec: ModelSpec, device: torch.device
    ) -> None:
        manifest = contents.manifest
        self.folder = folder
        self.labels = manifest.label_names
        self.parameters = dict(manifest.parameters)
        self.provenance: dict[str, Any] = manifest.provenance.model_dump()
        self._manifest = manifest
        self._vocabulary = contents.vocabulary
        self._device = device
        with seeded_torch(0, torch.device("cpu")):  # leaves the caller's random stream alone
            self._module = build_model(
                spec,
                manifest.parameters,
                embedding_size=contents.vocabulary.width,
                classes=len(self.labels),
            )
        try:
            self._module.load_state_dict(contents.weights)
        except RuntimeError as error:
            raise NlituneError(
                f'The weights do not fit the class "{manifest.model.import_path}", which may '
                f"have changed since they were trained. {error}"
            ) from None
        self._module.to(device).eval()

    def __repr__(self) -> str:
        return f"<TrainedModel of {self.provenance['study']} in {self.folder}>"

    def predict(
        self, premises: str | Iterable[str], hypotheses: str | Iterable[str]
    ) -> pd.DataFrame:
        """Label one pair, or each premise with the hypothesis at the same position.

        Returns a row for each pair, in order: `premise`, `hypothesis`, `prediction`, `p_LABEL`
        for each label's probability, and `unknown_words`, which were read as zero vectors.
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
        found = read_new_pairs(Path(file), columns, self._manifest.columns, encoding)
        table = self._label(
            [pair.premise for pair in found.pairs],
            [pair.hypothesis for pair in found.pairs],
            [found.reading.where(pair.place) for pair in found.pairs],
        )
        if any(gold := gold_labels(found, self._manifest.label_map)):
            table.insert(2, "label", gold)
        return table

    @torch.no_grad()
    def attention(self, premise: str, hypothesis: str) -> pd.DataFrame:
        """The weight that each premise word (a row) gives each hypothesis word (a column)."""
        words = self._tokenize([premise, hypothesis], ["The premise", "The hypothesis"])
        classifier, ids = self._prepare(words)
        sides = [
            classifier.embed(word_ids(_encode([side], ids), np.arange(1), self._device))
            for side in words
        ]
        attend = getattr(self._module, "attention", None)
        # A user's model may well have a layer of that name.
        is_method = callable(attend) and not isinstance(attend, torch.nn.Module)
        weights = attend(*sides) if attend and is_method else None
        if weights is None:
            raise NlituneError(
                f'The model "{self._manifest.model.name}" has no attention to show. ebim, '
                "ebim_weighted, calypso and its ablations have."
            )
        return pd.DataFrame(
            weights[0].cpu().numpy(),
            index=pd.Index(words[0] or [""], name="premise"),
            columns=pd.Index(words[1] or [""], name="hypothesis"),
        )

    def _label(self, premises: list[str], hypotheses: list[str], places: list[str]) -> pd.DataFrame:
        first, second = self._tokenize(premises, places), self._tokenize(hypotheses, places)
        classifier, ids = self._prepare(first + second)
        probabilities = np.empty((len(premises), len(self.labels)))
        if premises:
            probabilities[:] = np.exp(
                predict(classifier, _encode(first, ids), _encode(second, ids))
            )
        unknown = [
            list(dict.fromkeys(word for word in p + h if ids[word] == BLANK))
            for p, h in zip(first, second, strict=True)
        ]
        _warn_of_unknown(unknown)
        if wordless := [
            at for at, p, h in zip(places, first, second, strict=True) if not (p and h)
        ]:
            logger.warning(
                "%s has a sentence with no word, so its label means little (such pairs: %d).",
                wordless[0],
                len(wordless),
            )
        return pd.DataFrame(
            {
                "premise": premises,
                "hypothesis": hypotheses,
                "prediction": [self.labels[best] for best in probabilities.argmax(1)],
                **{f"p_{label}": probabilities[:, at] for at, label in enumerate(self.labels)},
                "unknown_words": [" ".join(words) for words in unknown],
            }
        )

    def _tokenize(self, sentences: Sequence[object], places: Sequence[str]) -> list[Words]:
        tokenize = Tokenizer(self._manifest.text)
        tokenized = []
        for sentence, place in zip(sentences, places, strict=True):
            if not isinstance(sentence, str):
                raise NlituneError(f"{place}: a sentence must be text, not {sentence!r:.60}.")
            try:
                tokenized.append(tokenize(sentence))
            except NlituneError as error:
                raise NlituneError(f"{place}: {error}") from None
        return tokenized

    def _prepare(self, sentences: list[Words]) -> tuple[Classifier, dict[str, int]]:
        """A classifier that holds just these sentences' vectors, and each word's id in it."""
        words = ["", *sorted({word for sentence in sentences for word in sentence})]
        vectors = self._vocabulary.vectors(words)
        ids = {word: row if vectors[row].any() else BLANK for row, word in enumerate(words)}
        on_device = torch.from_numpy(vectors).to(self._device)
        return Classifier(self._module, on_device, train_embeddings=False), ids


def load_model(
    folder: str | os.PathLike[str],
    *,
    device: str = "cpu",
    trust_code: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Load what `export` or `retrain` saved. It needs no database, corpus or vector file.

    A model of a user's own class loads only if the configuration names that class, or with
    `trust_code`, which runs the copy of its source that is in the folder.
    """
    path = Path(folder).expanduser()
    chosen = choose_device(device)
    contents = read_folder(path)
    spec = spec_of_folder(path, contents, trust_code=trust_code, config=config)
    return TrainedModel(path, contents, spec, chosen)


def _sentences(given: str | Iterable[str], name: str) -> list[str]:
    if not isinstance(given, Iterable) or isinstance(given, Mapping | set | pd.DataFrame):
        raise NlituneError(f"{name} must be a sentence or a list of them, not {given!r:.60}.")
    return [given] if isinstance(given, str) else list(given)


def _encode(sentences: list[Words], ids: Mapping[str, int]) -> TokenIds:
    return TokenIds.from_lists([[ids[word] for word in sentence] for sentence in sentences])


def _warn_of_unknown(unknown: list[Words]) -> None:
    if counts := Counter(word for words in unknown for word in words):
        logger.warning(
            "Outside the model's vocabulary, in %d of %d pairs: %s%s",
            sum(map(bool, unknown)),
            len(unknown),
            ", ".join(word for word, _ in counts.most_common(8)),
            f" and {len(counts) - 8:,} more." if len(counts) > 8 else ".",
        )
