"""Whose code may run.

A database and a model folder both name a class, and either may come from someone else. Importing
a module runs it, so a name alone is never enough: the class must be built in, or be named by this
machine's configuration, or the user must say that they trust the folder.
"""

import hashlib
import os
import sys
from pathlib import Path
from types import ModuleType

from nlitune.errors import NlituneError
from nlitune.models.building import model_class
from nlitune.serving.folder import CODE, Contents
from nlitune.specs.loading import Catalog, load_catalog
from nlitune.specs.models import ModelSpec


def spec_of_study(stored: ModelSpec, catalog: Catalog) -> ModelSpec:
    """A study's model, made importable here."""
    if found := _built_in(stored) or _configured(stored, catalog):
        return found
    raise NlituneError(
        f'The study\'s model is the class "{stored.import_path}", which this configuration does '
        f"not name. If you trust that code, add to nlitune.toml:\n{_toml(stored)}"
    )


def spec_of_folder(
    folder: Path, contents: Contents, *, trust_code: bool, config: str | os.PathLike[str] | None
) -> ModelSpec:
    """A saved model, made importable here."""
    stored = contents.manifest.model
    if found := _built_in(stored):
        return found
    if trust_code and contents.code is not None:
        return _from_source(stored, contents.code, folder / CODE)
    found = _configured(stored, load_catalog(config))
    # A configuration that came inside the folder is the folder's word, not the user's.
    if found and found.folder and not found.folder.resolve().is_relative_to(folder.resolve()):
        return found
    if trust_code:
        return found or stored.model_copy(update={"folder": None})
    source = f"its copy in {folder / CODE}" if contents.code is not None else "the installed module"
    raise NlituneError(
        f'{folder} needs the class "{stored.import_path}", which is not part of nlitune, and '
        f"loading it runs its code. If you trust {source}, add --trust-code (in Python, "
        f"trust_code=True). Or name the class in your own nlitune.toml:\n{_toml(stored)}"
    )


def source_of(spec: ModelSpec) -> bytes | None:
    """The source of a user's class, if its module is a single file outside any package."""
    module = sys.modules[model_class(spec).__module__]
    file = Path(getattr(module, "__file__", None) or "")
    alone = not module.__package__ and spec.import_path.startswith(f"{module.__name__}:")
    return file.read_bytes() if alone and file.suffix == ".py" else None


def _built_in(stored: ModelSpec) -> ModelSpec | None:
    is_ours = stored.import_path.startswith("nlitune.models.")
    return stored.model_copy(update={"folder": None}) if is_ours else None


def _configured(stored: ModelSpec, catalog: Catalog) -> ModelSpec | None:
    for spec in catalog.models.values():
        if spec.import_path == stored.import_path:
            return stored.model_copy(update={"folder": spec.folder})
    return None


def _from_source(stored: ModelSpec, code: bytes, path: Path) -> ModelSpec:
    # Named by its content, so that two models' files never stand in for each other.
    name = f"nlitune_saved_{hashlib.sha256(code).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(code, path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            raise NlituneError(f"{path} cannot be run: {error!r}.") from error
    class_name = stored.import_path.partition(":")[2]
    return stored.model_copy(update={"import_path": f"{name}:{class_name}", "folder": None})


def _toml(spec: ModelSpec) -> str:
    return f'    [models.{spec.name}]\n    class = "{spec.import_path}"'
