"""`nlitune.analyze`: from a database or a file of trials to a report."""

import json
import os
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd
from sqlalchemy import Connection

from nlitune.errors import NlituneError
from nlitune.report.attention import attention_figure
from nlitune.report.figures.style import Figure
from nlitune.report.report import Report
from nlitune.report.result import Analysis
from nlitune.results.loading import results_of
from nlitune.results.reading import read_results, select_results
from nlitune.results.status import Status
from nlitune.results.tables import Results
from nlitune.results.watching import status_of
from nlitune.specs.loading import load_catalog
from nlitune.specs.patterns import Patterns, names_of
from nlitune.storage.connecting import open_database
from nlitune.storage.studies import read_studies, select

StrPath = str | os.PathLike[str]


def analyze(
    studies: Patterns | pd.DataFrame = None,
    *,
    out: StrPath | None = None,
    from_csv: StrPath | Sequence[StrPath] | None = None,
    curves: StrPath | pd.DataFrame | None = None,
    predictions: StrPath | pd.DataFrame | None = None,
    parameters: Sequence[str] | None = None,
    storage: str | None = None,
    config: StrPath | None = None,
    replay_seeds: int | None = None,
    surface: tuple[str, str] | None = None,
    attention: StrPath | None = None,
    premise: str | None = None,
    hypothesis: str | None = None,
) -> Analysis:
    """Find which model won, how much tuning mattered, and whether the settings transfer.

    Args:
        studies: Names, globs or groups; the default is every study. Or the trials themselves, as
            a DataFrame with the columns that `from_csv` takes.
        out: The folder for `report.html` and each table as CSV and LaTeX. Without it, nothing is
            written.
        from_csv: Read the trials from one or more files instead of a database. Each needs
            `dataset`, `model`, `embedding`, `test_accuracy` and a column for each parameter. A
            folder stands for every `trials.csv` in or below it, with its curves and predictions.
        curves: The curves of trials that come from a file or a DataFrame.
        predictions: Their right and wrong test answers, for the paired tests.
        parameters: Which of their columns are parameters, where that is not plain.
        storage: The database's URL. The default is $NLITUNE_STORAGE, else the local SQLite file.
        config: The TOML file that defines the groups, if it is not the default one.
        replay_seeds: How often to replay each strategy on each grid; 0 for no replay. The default
            falls from 50 to 1 as the number of trials grows.
        surface: The two parameters to draw surfaces over. The default is every pair.
        attention: An exported model's folder. The report then shows its attention on `premise`
            and `hypothesis`.
    """
    if replay_seeds is not None and replay_seeds < 0:
        raise NlituneError(f"The number of replay seeds cannot be negative ({replay_seeds}).")
    if out is not None and Path(out).exists() and not Path(out).is_dir():
        raise NlituneError(f"{out} is a file. The report needs a folder.")
    heatmap = _attention(attention, premise, hypothesis)
    status = None
    read = partial(read_results, curves=curves, predictions=predictions, parameters=parameters)
    if isinstance(studies, pd.DataFrame):
        if from_csv:
            raise NlituneError("Give the trials as a DataFrame or in from_csv, not both.")
        results = read(studies)
    elif from_csv:
        results = select_results(read(from_csv), studies, config)
    elif curves is not None or predictions is not None or parameters:
        raise NlituneError("--curves, --predictions and --parameter go with --from-csv only.")
    else:
        results, status = _from_database(studies, storage, config)
    report = Report(
        results, status=status, replay_seeds=replay_seeds, surface=surface, attention=heatmap
    )
    return report.analysis(None if out is None else report.write(Path(out)))


def _from_database(
    studies: Patterns, storage: str | None, config: StrPath | None
) -> tuple[Results, Status]:
    """The trials, with any that may confirm them, and the studies' states, from one snapshot."""
    catalog = load_catalog(config)
    patterns = names_of(studies)

    def read(connection: Connection) -> tuple[Results, Status]:
        stored = read_studies(connection)
        chosen = select(stored, patterns, catalog)
        ids = {study.id for study in chosen}
        repeats = [study for study in stored if study.spec.confirms and study.id not in ids]
        results = results_of(connection, chosen + repeats, curves=True, predictions=True)
        return results, status_of(connection, chosen, config)

    with closing(open_database(storage)) as database:
        return database.read(read)


def _attention(model: StrPath | None, premise: str | None, hypothesis: str | None) -> Figure | None:
    if model is None and premise is None and hypothesis is None:
        return None
    if model is None or premise is None or hypothesis is None:
        raise NlituneError("--attention, --premise and --hypothesis go together: give all three.")
    # Imported here, because nothing else in a report needs torch.
    from nlitune.serving.model import load_model

    return json.loads(attention_figure(load_model(model).attention(premise, hypothesis)).to_json())
