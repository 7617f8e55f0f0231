"""The former name of `progress`."""

from nlitune.training.progress import Epoch, TrialProgress

__all__ = ["Epoch", "TrialProgress"]
