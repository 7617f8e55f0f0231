"""How a saved model of each family goes from sentences to scores."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from nlitune.data.encoded import BLANK, Texts, TokenIds
from nlitune.data.meanings import Groups, fold, match
from nlitune.data.text import Tokenizer
from nlitune.errors import NlituneError
from nlitune.models.building import Classifier, TextClassifier, build_model, word_ids
from nlitune.models.contract import Network
from nlitune.models.pretrained import Pretrained
from nlitune.models.transformer import Transformer
from nlitune.serving.folder import Contents
from nlitune.serving.manifest import Manifest
from nlitune.serving.vocabulary import Vocabulary
from nlitune.specs.trial import TrialConfig
from nlitune.training.randomness import seeded_torch
from nlitune.training.reference import predict_pairs

logger = logging.getLogger(__name__)

Words = list[str]
Answer = tuple[NDArray[np.float32], dict[str, Any]]
"""The pairs' log-probabilities, and columns that say how the pairs were read."""


class TextPredictor:
    """For a transformer, or a user's class that reads text."""

    def __init__(self, network: Network, groups: Groups | None = None) -> None:
        self._network, self._groups = network, groups

    def predict(self, texts: Texts, places: Sequence[str]) -> Answer:
        network = self._network
        scores = predict_pairs(network, texts)
        if self._groups and len(scores):
            scores = fold(scores, self._groups)
        if not isinstance(network, Transformer):
            return scores, {}
        truncated = network.tokens(texts).truncated
        if truncated.any():
            logger.warning(
                "%s has more than %d tokens, and was truncated (such pairs: %d).",
                *(places[int(truncated.argmax())], network.max_length, truncated.sum()),
            )
        return scores, {"truncated": truncated}


class WordPredictor:
    """For a model of word vectors."""

    def __init__(
        self, module: nn.Module, manifest: Manifest, vocabulary: Vocabulary, device: torch.device
    ) -> None:
        self._module, self._manifest = module, manifest
        self._vocabulary, self._device = vocabulary, device

    def predict(self, texts: Texts, places: Sequence[str]) -> Answer:
        first, second = (self._tokenize(side, places) for side in texts.sides)
        classifier, ids = self._prepare(first + second)
        scores = predict_pairs(classifier, (_encode(first, ids), _encode(second, ids)))
        unknown = [
            list(dict.fromkeys(word for word in p + h if ids[word] == BLANK))
            for p, h in zip(first, second, strict=True)
        ]
        _warn_of_unknown(unknown)
        read = zip(first if self._manifest.premises else second, second, strict=True)
        if wordless := [at for at, pair in zip(places, read, strict=True) if not all(pair)]:
            logger.warning(
                "%s has a sentence with no word, so its label means little (such pairs: %d).",
                wordless[0],
                len(wordless),
            )
        return scores, {"unknown_words": [" ".join(words) for words in unknown]}

    @torch.no_grad()
    def attention(self, pair: Texts) -> pd.DataFrame | None:
        """One pair's attention by word, if the model has any."""
        words = self._tokenize(
            [*pair.premises, *pair.hypotheses], ["The premise", "The hypothesis"]
        )
        classifier, ids = self._prepare(words)
        sides = [
            classifier.embed(word_ids(_encode([side], ids), np.arange(1), self._device))
            for side in words
        ]
        attend = getattr(self._module, "attention", None)
        # A user's model may well have a layer of that name.
        is_method = callable(attend) and not isinstance(attend, nn.Module)
        if (weights := attend(*sides) if attend and is_method else None) is None:
            return None
        return pd.DataFrame(
            weights[0].cpu().numpy(),
            index=pd.Index(words[0] or [""], name="premise"),
            columns=pd.Index(words[1] or [""], name="hypothesis"),
        )

    def _tokenize(self, sentences: Sequence[str], places: Sequence[str]) -> list[Words]:
        tokenize = Tokenizer(self._manifest.text)
        tokenized = []
        for sentence, place in zip(sentences, places, strict=True):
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


def load_predictor(
    folder: Path, contents: Contents, config: TrialConfig, device: torch.device
) -> TextPredictor | WordPredictor:
    """Build a folder's model, with its weights, on a device."""
    manifest, vocabulary = contents.manifest, contents.vocabulary
    classes = len(manifest.label_names)
    given: dict[str, object] = {"classes": classes}
    if vocabulary:
        given["embedding_size"] = vocabulary.width
    elif config.reads == "tokens":
        given = {"encoder": Pretrained(folder)}
    elif config.encoder:
        given["encoder"] = str(folder / manifest.encoder_folder)
    with seeded_torch(0, torch.device("cpu")):  # leaves the caller's random stream alone
        module = build_model(config, **given)
    if isinstance(module, Transformer):
        outputs = module.encoder.labels  # more than the labels, in an untrained checkpoint
        if len(outputs) < 2:
            raise NlituneError(
                f"{config.embedding} has no trained head that gives classes. Name a classifier, "
                "such as nlideberta, or tune this encoder first."
            )
        groups = match(outputs, manifest.label_names) if len(outputs) > classes else None
        return TextPredictor(module.to(device), groups)
    try:
        module.load_state_dict(contents.weights)
    except RuntimeError as error:
        raise NlituneError(
            f'The weights do not fit the class "{manifest.config.import_path}", which may '
            f"have changed since they were trained. {error}"
        ) from None
    module.to(device).eval()
    if vocabulary:
        return WordPredictor(module, manifest, vocabulary, device)
    return TextPredictor(TextClassifier(module))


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
