"""What a checkpoint scores with no training: the baseline that tuning must beat."""

import torch

from nlitune.data.encoded import EncodedData, EncodedSplit
from nlitune.data.meanings import fold, match
from nlitune.metrics import METRICS, LogProbabilities, accuracy, macro_f1
from nlitune.models.pretrained import load_once
from nlitune.specs.trial import TrialConfig
from nlitune.training.engine import Poll
from nlitune.training.networks import untrained_transformer
from nlitune.training.reference import autocast, predict_pairs

CPU = torch.device("cpu")


def answers_untrained(config: TrialConfig, data: EncodedData) -> bool:
    """Whether the trial starts from a checkpoint whose labels give the data's."""
    if config.reads != "tokens" or data.encoder is None:
        return False
    return match(load_once(data.encoder).labels, data.label_names) is not None


def untrained_outputs(
    config: TrialConfig,
    data: EncodedData,
    split: EncodedSplit,
    device: torch.device = CPU,
    poll: Poll = lambda: None,
) -> LogProbabilities | None:
    """The checkpoint's answers in the data's labels, or None if its own do not give them.

    The network is the trial's, so the frozen layers that this computes are not computed again.
    """
    if not answers_untrained(config, data):
        return None
    network = untrained_transformer(config, data).to(device)
    groups = match(network.encoder.labels, data.label_names)
    assert groups
    with autocast(config, device):
        return fold(predict_pairs(network, split.pairs, poll), groups)


def untrained_scores(
    config: TrialConfig, data: EncodedData, device: torch.device = CPU
) -> dict[str, float]:
    """Its dev and test scores, under a trial's names for them. Empty if it gives no answers."""
    dev, test = (untrained_outputs(config, data, part, device) for part in (data.dev, data.test))
    if dev is None or test is None:
        return {}
    return {metric.column: metric.compute(dev, data.dev.labels) for metric in METRICS.values()} | {
        "test_accuracy": accuracy(test, data.test.labels),
        "test_f1": macro_f1(test, data.test.labels),
    }
