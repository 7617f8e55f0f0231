"""What was understood of a corpus or a vector file, as the JSON that `nlitune data` prints."""

from collections import Counter
from typing import Any

import numpy as np

from nlitune.data.corpus import Corpus, encode_corpus
from nlitune.data.coverage import cover
from nlitune.data.embedding import rows_for
from nlitune.data.leaks import find_leaks
from nlitune.data.sources import vector_input
from nlitune.data.splits import Split, Splits
from nlitune.data.text import Tokenizer
from nlitune.data.vectors.reading import read_vectors
from nlitune.data.vectors.scan import Vectors
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.embeddings import EmbeddingSpec

Report = dict[str, Any]

MISSING_SHOWN = 20
ROWS_MEASURED = 100_000


def describe_corpus(
    splits: Splits, dataset: DatasetSpec, embedding: EmbeddingSpec | None, home: Home
) -> Report:
    """Counts, labels, lengths, the first pair and the leaks; with an embedding, its coverage."""
    corpus = encode_corpus(splits, dataset)
    parts = list(splits.parts.values())
    first, tokenize = parts[0].pairs[0], Tokenizer(dataset)
    report = {
        **_how_read(parts[0]),
        **_counts(parts, splits.label_names),
        "skipped": splits.skipped,
        "first": {"premise": first.premise, "hypothesis": first.hypothesis, "label": first.label},
        "text": dataset.text,
        "tokens": {"premise": tokenize(first.premise), "hypothesis": tokenize(first.hypothesis)},
        "vocabulary": len(corpus.words) - 1,
        "lengths": _lengths(corpus),
        "warnings": list(corpus.warnings),
    }
    if len(parts) > 1:
        report["splits"] = {
            name: _counts([part], splits.label_names) | _how_read(part)
            for name, part in splits.parts.items()
        }
        report["leaks"] = [
            {"source": leak.source, "split": leak.split, "same": leak.same}
            | {"swapped": leak.swapped, "first": splits.parts[leak.split].where(leak.first)}
            for leak in find_leaks(corpus.splits)
            if dataset.premises
        ]
    if embedding:
        rows = rows_for(corpus, dataset, embedding, home)
        report["coverage"] = _coverage(corpus, rows, dataset)
        report["warnings"] += rows.warnings
    return report


def describe_vectors(embedding: EmbeddingSpec, language: str, home: Home) -> Report:
    """The size of a file, whose every row is checked, and the length of its first vectors."""
    if embedding.is_trained(language):
        raise NlituneError(f'"{embedding.name}" is trained on a dataset. Name one with --dataset.')
    rows = read_vectors(vector_input(embedding, language).locate(home), first=ROWS_MEASURED)
    matrix = (rows.normalized() if embedding.normalize else rows).matrix
    mean_length = float(np.linalg.norm(matrix, axis=1).mean(dtype=np.float64))
    first = {"word": rows.words[0], "vector": [float(str(value)) for value in matrix[0]]}
    return _size(rows) | {"mean_length": mean_length, "first": first}


def describe_vectors_for(
    splits: Splits, dataset: DatasetSpec, embedding: EmbeddingSpec, home: Home
) -> Report:
    """The size of a file, and how well it covers a corpus."""
    corpus = encode_corpus(splits, dataset)
    rows = rows_for(corpus, dataset, embedding, home)
    return _size(rows) | {"coverage": _coverage(corpus, rows, dataset)}


def _size(rows: Vectors) -> Report:
    return {
        "format": rows.format,
        "words": rows.total,
        "dimension": rows.matrix.shape[1],
        "warnings": list(rows.warnings),
    }


def _how_read(split: Split) -> Report:
    reading = split.reading
    return {
        "file": str(reading.file),
        "format": reading.format,
        "encoding": reading.encoding,
        "columns": reading.found_columns,
    }


def _counts(parts: list[Split], names: tuple[str, ...]) -> Report:
    counts = Counter(pair.label for part in parts for pair in part.pairs)
    return {"pairs": counts.total(), "labels": {name: counts[name] for name in names}}


def _lengths(corpus: Corpus) -> Report:
    splits = corpus.splits.values()
    sides = {
        "premise": np.concatenate([split.premises.lengths for split in splits]),
        "hypothesis": np.concatenate([split.hypotheses.lengths for split in splits]),
    }
    return {
        side: {"min": int(each.min()), "mean": float(each.mean()), "max": int(each.max())}
        for side, each in sides.items()
    }


def _coverage(corpus: Corpus, rows: Vectors, dataset: DatasetSpec) -> Report:
    coverage = cover(corpus, rows, dataset)
    missing = coverage.missing(MISSING_SHOWN)
    return {
        "tokens": coverage.of_tokens,
        "words": coverage.of_words,
        "mean_length": coverage.mean_length,
        "missing": missing,
        "substitutions": coverage.substitutes(list(missing)),
    }
