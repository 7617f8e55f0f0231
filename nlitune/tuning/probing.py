"""Ranking encoders with no training: by a linear probe on their features of some training pairs."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nlitune.data.encoded import EncodedData, Texts
from nlitune.models.pretrained import load_once

FEWEST_PAIRS, MOST_PAIRS = 100, 600
BATCH = 32
STRENGTH = 0.01
"""The inverse of the probe's penalty. It has more features than pairs, so the penalty is strong."""


def probe(data: EncodedData, pairs: int, device: torch.device) -> float:
    """The probe's cross-validated accuracy. Every encoder gets the same pairs and folds."""
    assert data.train.text
    rows = np.random.default_rng(0).permutation(len(data.train))[:pairs]
    features, labels = _features(data, data.train.text.take(rows), device), data.train.labels[rows]
    model = make_pipeline(StandardScaler(), LogisticRegression(C=STRENGTH))
    with warnings.catch_warnings(action="ignore"):  # a fold with one class has no score
        return float(np.nanmean(cross_val_score(model, features, labels, cv=KFold(4))))


@torch.no_grad()
def _features(data: EncodedData, texts: Texts, device: torch.device) -> NDArray[np.float32]:
    """The last layer's first token, which a head reads, beside its mean: (pairs, 2 × width)."""
    assert data.encoder
    encoder = load_once(data.encoder)
    body: Any = encoder.copy(list(encoder.network.parameters())).base_model.to(device).eval()
    tokens = encoder.tokens(texts, encoder.longest)
    order, found = np.argsort(tokens.words.lengths), []
    for rows in np.split(order, range(BATCH, len(order), BATCH)):
        ids, lengths = (torch.from_numpy(each).to(device) for each in tokens.words.padded(rows))
        real = torch.arange(ids.shape[1], device=device) < lengths[:, None]
        inputs = {"input_ids": ids, "attention_mask": real.long()}
        if tokens.segments:
            inputs["token_type_ids"] = torch.from_numpy(tokens.segments.padded(rows)[0]).to(device)
        hidden = body(**inputs).last_hidden_state  # (pairs, time, width)
        mean = (hidden * real[:, :, None]).sum(1) / lengths[:, None]
        found.append(torch.cat([hidden[:, 0], mean], 1))
    return torch.cat(found).cpu().numpy()[np.argsort(order)]
