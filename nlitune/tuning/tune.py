"""`nlitune.tune`."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nlitune.home import Home
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import Choices
from nlitune.tuning.budget import Budget, Duration

if TYPE_CHECKING:
    from nlitune.tuning.outcome import Tuning
    from nlitune.tuning.plan import Plan

logger = logging.getLogger(__name__)


def tune(
    data: Any,
    *,
    time: Duration = "10m",
    metric: str = "f1",
    language: str | None = None,
    encoder: str | Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    columns: Mapping[str, str | int] | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    device: str = "auto",
    threads: int | None = None,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> "Tuning | Plan":
    """Find, calibrate, test and save the best model of some pairs that the time allows.

    The same call again goes on from the trials that there are, for that much more time.

    Args:
        data: A DataFrame, a file, a folder of split files, a dataset's name, a `DatasetDict`, or a
            dict of `train`, `dev` and `test` frames.
        time: Such as "90s", "10m" or "1h30m"; or seconds, or a `timedelta`. Downloads do not count.
        metric: The objective on the dev split: "f1" (macro), "accuracy", "mcc" or "loss".
        language: A code such as "pt", where it cannot be told from the pairs.
        encoder: The encoders to choose from, each a name, a hub id or a folder.
        out: The model folder. The default is one in the home.
        columns: The `premise`, `hypothesis` and `label` columns, where their names are unusual.
        dry_run: Return the plan, and neither download an encoder nor train.
    """
    budget = Budget(time)  # first, since the imports below take seconds
    catalog, home = load_catalog(config), Home.locate()
    choices = Choices(metric=metric, seed=seed)
    choices.check(catalog)

    from nlitune.tuning.pairs import read_data

    pairs = read_data(data, columns, language, catalog, home, budget)
    for warning in pairs.splits.warnings if dry_run or pairs.is_copy else ():
        logger.warning("%s", warning)

    from nlitune.serving.folder import Destination
    from nlitune.training.engines import choose_device, use_threads
    from nlitune.tuning.closing import close
    from nlitune.tuning.plan import dry_plan, make_strategy
    from nlitune.tuning.searching import search
    from nlitune.tuning.study import choose_embeddings, fetch, require_space, resolve_study
    from nlitune.workers.options import RunOptions
    from nlitune.workers.run import new_run

    options = RunOptions(device=device, threads=threads, parallel=1024, checkpoint_seconds=300)
    place = choose_device(device)
    use_threads(options.threads_each)
    asked = [encoder] if isinstance(encoder, str | os.PathLike) else encoder or ()
    embeddings = choose_embeddings(
        list(map(str, asked)), pairs.language, place.type == "cuda", catalog
    )
    if dry_run:
        return dry_plan(pairs, embeddings, choices, catalog, home, place, budget)
    with budget.paused():
        encoders = fetch(embeddings, pairs.dataset.language, home, needs_all=bool(asked))
    local = resolve_study(pairs, embeddings, encoders, choices, catalog, home)
    origin = ("tune", local.spec.name, pairs.dataset.name)
    destination = Destination.checked(out or home.models / local.spec.name, origin, overwrite)
    require_space(destination.folder, encoders.values())
    with new_run(storage, home, options) as run:
        run.add(local.spec.name, local, trials=1)
        (uuid,) = run.studies  # a deleted namesake's model is another one
        destination = Destination.checked(destination.folder, origin, overwrite, uuid)
        strategy = make_strategy(local, place)
        search(run, strategy, budget, place, progress)
        return close(run, strategy, budget, place, destination)
