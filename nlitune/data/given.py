"""The dataset that a command's DATA stands for: a dataset's name, a file, or a folder of splits."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nlitune.data.corpora.saved import by_split, is_saved, splits_in
from nlitune.data.files import InputFile
from nlitune.data.hub import is_clone
from nlitune.data.sources import corpus_inputs
from nlitune.errors import NlituneError, suggest
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.loading import Catalog
from nlitune.specs.sources import HUB, HUB_ID
from nlitune.specs.spec import Table

_SPLIT_FILES = {
    "train": r"train(ing)?\..+",
    "dev": r"(dev|development|val[^.]*)\..+",
    "test": r"test(ing)?\..+",
}


def dataset_from(
    data: str | os.PathLike[str], catalog: Catalog, *, member: str | None = None, **keys: Any
) -> DatasetSpec:
    """The dataset of that name, or else one made of that file, folder or hub id. Reads no pair.

    One that is made has absolute paths and a name that the catalog lacks, and counts as English.
    `keys` are dataset keys from a command's options. Those that are None or empty are left out.
    """
    if isinstance(data, str) and data in catalog.datasets:
        if member:
            raise NlituneError(f'--member goes with a file, not with the dataset "{data}".')
        table = dict(catalog.datasets[data])
    else:
        table = {"language": "en"} | _named_files(os.fspath(data), member, catalog)
    try:
        given = {key: value for key, value in keys.items() if value not in (None, "", {})}
        return DatasetSpec.model_validate(table | given)
    except ValidationError as error:
        first = error.errors()[0]
        option = "".join(f"--{key}: ".replace("_", "-") for key in first["loc"][:1])
        raise NlituneError(option + first["msg"].removeprefix("Value error, ")) from None


def file_to_score(data: str | os.PathLike[str], catalog: Catalog, home: Home) -> InputFile:
    """The file that DATA is, or else the test split of its folder or hub id."""
    if Path(data).expanduser().is_file():  # even one that has a dataset's name
        return InputFile(Path(data).expanduser())
    inputs = corpus_inputs(dataset_from(data, catalog))
    if not (given := inputs.get("file") or inputs.get("test")):
        raise NlituneError(f"{data} has no test split. Name a file in it.")
    file = given.locate(home)
    parts = by_split(splits_in(file.path)).get("test")
    return InputFile(file.path, "+".join(parts)) if parts else file


def _named_files(given: str, member: str | None, catalog: Catalog) -> Table:
    path = Path(given).expanduser().absolute()
    if _is_hub_id(given):
        address = HUB + given.removeprefix(HUB)
        stem = re.split("[/@]", address.removeprefix(HUB).removeprefix("datasets/") + "/")[1]
        return {"name": _free_name(stem, catalog), "file": {"url": address, "member": member}}
    if not given or not path.exists():
        hint = f", and is no dataset. {suggest(given, catalog.datasets)}"
        raise NlituneError(f"{given} does not exist{hint if given.isidentifier() else '.'}")
    files = _split_files(path) if path.is_dir() and not is_saved(path) else {"file": path}
    name = _free_name(path.name if path.is_dir() else path.stem, catalog)
    return {"name": name} | {key: {"path": file, "member": member} for key, file in files.items()}


def _is_hub_id(given: str) -> bool:
    """A mistyped path is none: it starts in a folder that is here, or ends as a file does."""
    if given.startswith(HUB):
        return True
    is_path = re.search(r"\.[A-Za-z]\w*$", given) or os.path.lexists(given.partition("/")[0])
    return not is_path and bool(re.fullmatch(HUB_ID, given))


def _free_name(stem: str, catalog: Catalog) -> str:
    name = re.sub(r"\W+", "_", stem).strip("_") or "pairs"
    while name in catalog.datasets:
        name += "_own"
    return name


def _split_files(folder: Path) -> dict[str, Path]:
    try:
        names = sorted(path.name for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise NlituneError(f"Cannot read {folder}: {error.strerror}.") from None
    files = {}
    for split, pattern in _SPLIT_FILES.items():
        found = [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
        if len(found) > 1:
            raise NlituneError(
                f"{folder} has {len(found)} files for {split}: {', '.join(found)}. Keep one there."
            )
        if found:
            files[split] = folder / found[0]
    if "train" not in files and is_clone(folder):
        return {"file": folder}
    if "train" not in files:
        raise NlituneError(
            f"{folder} is a folder with no file named train.*. Name a file in it, or call its "
            "splits train.*, dev.* (or val*.*) and test.*, as in train.csv."
        )
    return files
