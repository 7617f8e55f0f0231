import pytest

from nlitune.training.reference import ReferenceEngine


@pytest.fixture
def epochs_trained(monkeypatch):
    """The epoch of each call of the engine. `.trials` counts the trials' epochs together."""

    class Calls(list):
        trials = 0

    calls, train = Calls(), ReferenceEngine.train

    def counted(self, epoch, poll):
        calls.append(epoch)
        losses = train(self, epoch, poll)
        calls.trials += len(losses)
        return losses

    monkeypatch.setattr(ReferenceEngine, "train", counted)
    return calls
