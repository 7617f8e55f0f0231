"""The code of a model folder's class: whether it may run, and from where."""

import hashlib
import os
import sys
from pathlib import Path
from types import ModuleType

from nlitune.errors import NlituneError
from nlitune.models.classes import allow_import, as_toml, configured, is_built_in, model_class
from nlitune.serving.folder import CODE, Contents
from nlitune.specs.loading import load_catalog
from nlitune.specs.trial import TrialConfig


def importable_config(
    folder: Path, contents: Contents, *, trust_code: bool, config: str | os.PathLike[str] | None
) -> TrialConfig:
    """A saved model's configuration, with a class that can and may be imported here."""
    stored = contents.manifest.config
    if is_built_in(stored):
        return stored
    if trust_code and contents.code is not None:
        return _from_source(stored, contents.code, folder / CODE)
    found = configured(stored, load_catalog(config))
    # A configuration that came inside the folder is the folder's word, not the user's.
    is_own = found and found.folder and not found.folder.resolve().is_relative_to(folder.resolve())
    if is_own or trust_code:
        if found:
            allow_import(found)
        return stored
    source = f"its copy in {folder / CODE}" if contents.code is not None else "the installed module"
    raise NlituneError(
        f'{folder} needs the class "{stored.import_path}", which is not part of nlitune, and '
        f"loading it runs its code. If you trust {source}, add --trust-code (in Python, "
        f"trust_code=True). Or name the class in your own nlitune.toml:\n{as_toml(stored)}"
    )


def source_of(config: TrialConfig) -> bytes | None:
    """The source of a user's class, if its module is a single file outside any package."""
    module = sys.modules[model_class(config).__module__]
    file = Path(getattr(module, "__file__", None) or "")
    alone = not module.__package__ and config.import_path.startswith(f"{module.__name__}:")
    return file.read_bytes() if alone and file.suffix == ".py" else None


def _from_source(stored: TrialConfig, code: bytes, path: Path) -> TrialConfig:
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
    return stored.but(import_path=f"{name}:{stored.import_path.partition(':')[2]}")
