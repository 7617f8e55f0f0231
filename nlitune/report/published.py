"""The accuracy that others have published on the built-in corpora."""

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


_OTHER_SPLIT = "This is a 64/16/20 split of SICK; the published systems use the official one."
_SAMPLE = "RSNLI is a sample of SNLI; the published systems train and test on all of it."
_LEAKING = "Its dev set leaks from its training set."
_CLEAN = "Trained without the pairs that leak into the dev and test sets."
_SYSTEMS = {
    "assin2": (_ASSIN2, ""),
    "assin2clean": (_ASSIN2, ""),
    "sick": (_SICK, _OTHER_SPLIT),
    "sick2014": (_SICK, ""),
    "rsnli": (_SNLI, _SAMPLE),
    "snli": (_SNLI, ""),
}


def published(winners: pd.DataFrame) -> pd.DataFrame:
    """The thesis's table 5.5: each dataset's dev winner among the published systems."""
    rows = []
    for winner in winners.dropna(subset="test_accuracy").itertuples():
        if winner.dataset in _SYSTEMS:
            others, note = _SYSTEMS[winner.dataset]
            if others is _ASSIN2 and pd.notna(winner.leaked_dev_pairs):
                note = _LEAKING if winner.leaked_dev_pairs else _CLEAN
            name = f"{winner.model} with {winner.encoder}"
            systems = [(name, winner.test_accuracy, "this report", note), *others]
            in_order = sorted(systems, key=lambda row: -row[1])
            rows += [(winner.dataset, *row, winner.setup) for row in in_order]
    columns = ["dataset", "system", "test_accuracy", "source", "note", "setup"]
    return pd.DataFrame(rows, columns=columns)
