"""A model's class: whether it may be imported, and importing it.

A database and a model folder both name a class, and either may come from someone else. Importing
a module runs it, so a name alone is never enough: the class must be built in, or be named by this
machine's configuration, or the user must say that they trust the folder.
"""

import importlib
import sys

from torch import nn

from nlitune.errors import NlituneError
from nlitune.specs.loading import Catalog
from nlitune.specs.models import ModelSpec
from nlitune.specs.trial import TrialConfig


def is_built_in(config: TrialConfig) -> bool:
    return config.import_path.startswith("nlitune.models.")


def configured(config: TrialConfig, catalog: Catalog) -> ModelSpec | None:
    """The `[models.NAME]` table that names a trial's class, if one does."""
    tables = (spec for spec in catalog.models.values() if spec.import_path == config.import_path)
    return next(tables, None)


def allow_import(spec: ModelSpec) -> None:
    """Let Python find a module that lies beside the file that names it."""
    if spec.folder and str(spec.folder) not in sys.path:
        sys.path.append(str(spec.folder))


def require_trusted(config: TrialConfig, catalog: Catalog) -> None:
    """Make a study's class importable, or refuse it."""
    if is_built_in(config):
        return
    if not (spec := configured(config, catalog)):
        raise NlituneError(
            f'The study\'s model is the class "{config.import_path}", which this configuration '
            f"does not name. If you trust that code, add to nlitune.toml:\n{as_toml(config)}"
        )
    allow_import(spec)


def as_toml(config: TrialConfig) -> str:
    return f'    [models.{config.model}]\n    class = "{config.import_path}"'


def model_class(config: TrialConfig) -> type[nn.Module]:
    module, name = config.import_path.split(":")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise NlituneError(
            f'[models.{config.model}] class = "{config.import_path}" cannot be imported: {error}.'
        ) from error
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise NlituneError(f'[models.{config.model}] "{config.import_path}" is no torch.nn.Module.')
    return found
