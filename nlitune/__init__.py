"""Tune natural language inference models with Optuna.

The names below are the whole public API; the subpackages are private. Each is imported on first
use, so that `import nlitune` is instant and `load_trials` needs no torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nlitune.api import Optimization, optimize
    from nlitune.errors import NlituneError
    from nlitune.evaluation.confirmation import Confirmation, confirm
    from nlitune.evaluation.leaderboard import Comparison, compare
    from nlitune.evaluation.scoring import Evaluation, evaluate
    from nlitune.models.contract import Sentences
    from nlitune.report.analyzing import analyze
    from nlitune.report.result import Analysis
    from nlitune.results.loading import load_trials
    from nlitune.serving.exporting import export
    from nlitune.serving.model import TrainedModel, load_model
    from nlitune.serving.retraining import retrain
    from nlitune.tuning.outcome import Tuning
    from nlitune.tuning.plan import Plan
    from nlitune.tuning.tune import tune

__all__ = [
    "Analysis",
    "Comparison",
    "Confirmation",
    "Evaluation",
    "NlituneError",
    "Optimization",
    "Plan",
    "Sentences",
    "TrainedModel",
    "Tuning",
    "analyze",
    "compare",
    "confirm",
    "evaluate",
    "export",
    "load_model",
    "load_trials",
    "optimize",
    "retrain",
    "tune",
]

_MODULES = {
    "Analysis": "report.result",
    "Comparison": "evaluation.leaderboard",
    "Confirmation": "evaluation.confirmation",
    "Evaluation": "evaluation.scoring",
    "NlituneError": "errors",
    "Optimization": "api",
    "Plan": "tuning.plan",
    "Sentences": "models.contract",
    "TrainedModel": "serving.model",
    "Tuning": "tuning.outcome",
    "analyze": "report.analyzing",
    "compare": "evaluation.leaderboard",
    "confirm": "evaluation.confirmation",
    "evaluate": "evaluation.scoring",
    "export": "serving.exporting",
    "load_model": "serving.model",
    "load_trials": "results.loading",
    "optimize": "api",
    "retrain": "serving.retraining",
    "tune": "tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nlitune' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nlitune.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
