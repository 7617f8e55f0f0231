"""What is known of the built-in corpora, and the accuracy that others have published on them."""

from dataclasses import dataclass

import pandas as pd

_THESIS = "Silva 2022"
_ASSIN2_TEAMS = {
    "Deep Learning Brasil": 0.8832,
    "IPR": 0.8758,
    "NILC": 0.8717,
    "Stilingue": 0.8664,
    "L2F/INESC": 0.7847,
    "LIACC": 0.7741,
    "CISUC-ASAPPpy": 0.6667,
    "CISUC-ASAPPj": 0.6205,
}
# (system, test accuracy, source, note)
_ASSIN2 = (
    *((team, score, f"{_THESIS}, table 5.5", "") for team, score in _ASSIN2_TEAMS.items()),
    ("Concatenation LSTM", 0.862, _THESIS, "on 500 unnamed pairs, not the official 2,448"),
)
_SICK = (
    ("InferSent", 0.863, "Conneau et al. 2017", ""),
    ("Illinois-LH", 0.846, "Lai and Hockenmaier 2014", ""),
    ("Concatenation LSTM", 0.625, _THESIS, "on its own unpublished split"),
    ("majority class", 0.567, f"{_THESIS}, section 5.6.2", ""),
)
_SNLI = (
    ("ESIM", 0.880, "Chen et al. 2017", ""),
    ("EBIM", 0.852, "CALYPSO report, figure 5", ""),
    ("CALYPSO", 0.820, "CALYPSO report, figure 5", ""),
    ("lexicalised classifier", 0.782, "Bowman et al. 2015", ""),
    ("BOW", 0.756, "CALYPSO report, figure 5", ""),
    ("hypothesis only", 0.69, "Poliak et al. 2018", ""),
    ("hypothesis only", 0.67, "Gururangan et al. 2018", ""),
    ("Concatenation LSTM", 0.6611, _THESIS, "retrained on all of SNLI"),
    ("Concatenation LSTM", 0.595, _THESIS, "on its own unpublished draw of RSNLI"),
)


@dataclass(frozen=True)
class Corpus:
    """A built-in dataset. Two with the same `root` share sentences, or translations of them."""

    language: str
    root: str
    systems: tuple[tuple[str, float, str, str], ...]
    caution: str = ""


CORPORA = {
    "assin2": Corpus(
        "pt",
        "sick",
        _ASSIN2,
        "403 of ASSIN 2's 500 dev pairs are training pairs, mostly swapped round, against 10 "
        "of its 2,448 test pairs, so dev scores run far above test scores. The thesis's 86.2% is "
        "on 500 unnamed pairs and cannot be set against official test scores.",
    ),
    "sick": Corpus(
        "en",
        "sick",
        _SICK,
        "This is a 64/16/20 split of SICK; the published systems use the official one.",
    ),
    "sick2014": Corpus("en", "sick", _SICK),
    "rsnli": Corpus(
        "en",
        "snli",
        _SNLI,
        "RSNLI is a sample of SNLI; the published systems train and test on all of it.",
    ),
    "snli": Corpus("en", "snli", _SNLI),
}


def published(winners: pd.DataFrame) -> pd.DataFrame:
    """The thesis's table 5.5: each dataset's dev winner among the published systems."""
    rows = []
    for winner in winners.dropna(subset="test_accuracy").itertuples():
        if corpus := CORPORA.get(winner.dataset):
            name = f"{winner.model} with {winner.embedding}"
            systems = [(name, winner.test_accuracy, "this report", corpus.caution), *corpus.systems]
            rows += [(winner.dataset, *row) for row in sorted(systems, key=lambda row: -row[1])]
    return pd.DataFrame(rows, columns=["dataset", "system", "test_accuracy", "source", "note"])
