"""The code of a model folder's class: whether it may run, and from where."""

import ast
import hashlib
import os
import sys
from pathlib import Path
from types import ModuleType

from nlitune.errors import NlituneError
from nlitune.models.classes import allow_import, as_toml, configured, is_built_in, model_class
from nlitune.models.source import is_self_contained, source_hash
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
        saved = _from_source(stored, contents.code, folder / CODE)
        return _unchanged(saved, contents.code, contents, folder)
    found = configured(stored, load_catalog(config))
    # A configuration that came inside the folder is the folder's word, not the user's.
    is_own = found and found.folder and not found.folder.resolve().is_relative_to(folder.resolve())
    if is_own or trust_code:
        if found:
            allow_import(found)
        return _unchanged(stored, source_of(stored), contents, folder)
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


def _unchanged(
    config: TrialConfig, code: bytes | None, contents: Contents, folder: Path
) -> TrialConfig:
    """Refuse a class, whose file holds `code`, that is not the one that the weights belong to."""
    if config.source == source_hash(config) or not (config.source or contents.code):
        return config
    # A folder may have no hash, and another version of Python may give another.
    is_same_file = code and contents.code and _tree(code) == _tree(contents.code)
    if is_same_file and (not config.source or is_self_contained(config)):
        return config
    has_other_copy = contents.code and not is_same_file
    raise NlituneError(
        f'The class "{contents.manifest.config.import_path}", or code of yours that it uses, has '
        f"changed since {folder} was saved, and would give other answers. Put it back"
        + (f", or add --trust-code to run the copy in {folder / CODE}." if has_other_copy else ".")
    )


def _tree(code: bytes) -> str:
    return ast.dump(ast.parse(code))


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
