"""The thesis's four LSTMs (its section 4.4)."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

from nlitune.models.checks import check_counts
from nlitune.models.contract import Sentences, last_output
from nlitune.models.dropout import PortableDropout

CHANNELS = 30
KERNEL = 10


def join(premise: Sentences, hypothesis: Sentences) -> Sentences:
    """Each premise followed at once by its hypothesis, with the padding after both."""
    width = premise.vectors.shape[2]
    steps = torch.arange(hypothesis.vectors.shape[1], device=premise.vectors.device)
    targets = (premise.lengths[:, None] + steps)[:, :, None].expand(-1, -1, width)
    room = functional.pad(premise.vectors, (0, 0, 0, len(steps)))
    return Sentences(
        room.scatter(1, targets, hypothesis.vectors), premise.lengths + hypothesis.lengths
    )


def encode(lstm: nn.LSTM, sentences: Sentences) -> Tensor:
    """The LSTM's output at each sentence's last real token: (batch, hidden)."""
    return last_output(lstm(sentences.vectors)[0], sentences.lengths)


class Head(nn.Module):
    """Dropout, a linear layer and log-softmax."""

    def __init__(self, features: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.dropout = PortableDropout(dropout)
        self.linear = nn.Linear(features, classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(self.dropout(features)).log_softmax(-1)


class ThesisLSTM(nn.Module):
    """What the four share: their parameters, and a head over the layers that each one adds."""

    def __init__(
        self, *, embedding_size: int, classes: int, hidden_size: int, dropout: float = 0.5
    ) -> None:
        super().__init__()
        check_counts(hidden_size=hidden_size)
        self.head = Head(self.add_layers(embedding_size, hidden_size), classes, dropout)

    def add_layers(self, embedding_size: int, hidden_size: int) -> int:
        """Make the layers below the head, and return how many features they give it."""
        raise NotImplementedError


class SimpleLSTM(ThesisLSTM):
    """One LSTM over the premise and the hypothesis joined."""

    def add_layers(self, embedding_size: int, hidden_size: int) -> int:
        self.lstm = nn.LSTM(embedding_size, hidden_size, batch_first=True)
        return hidden_size

    def forward(self, premise: Sentences, hypothesis: Sentences) -> Tensor:
        return self.head(encode(self.lstm, join(premise, hypothesis)))


class CNNLSTM(ThesisLSTM):
    """A convolution over the joined sentences, then an LSTM.

    The convolution keeps the length (four zero vectors before, five after), so that a pair
    shorter than the kernel still has an output. The thesis names no activation, so there is none.
    """

    def add_layers(self, embedding_size: int, hidden_size: int) -> int:
        self.convolution = nn.Conv1d(embedding_size, CHANNELS, KERNEL)
        self.lstm = nn.LSTM(CHANNELS, hidden_size, batch_first=True)
        return hidden_size

    def forward(self, premise: Sentences, hypothesis: Sentences) -> Tensor:
        joined = join(premise, hypothesis)
        padded = functional.pad(joined.vectors.mT, ((KERNEL - 1) // 2, KERNEL // 2))
        features = self.convolution(padded).mT  # (batch, time, channels)
        return self.head(encode(self.lstm, Sentences(features, joined.lengths)))


class DualLSTM(ThesisLSTM):
    """A premise LSTM whose final hidden and cell state start a hypothesis LSTM."""

    def add_layers(self, embedding_size: int, hidden_size: int) -> int:
        self.premise_lstm = nn.LSTM(embedding_size, hidden_size, batch_first=True)
        self.hypothesis_lstm = nn.LSTM(embedding_size, hidden_size, batch_first=True)
        return hidden_size

    def forward(self, premise: Sentences, hypothesis: Sentences) -> Tensor:
        # Only a packed sequence gives the cell state at each premise's own end.
        packed = pack_padded_sequence(
            premise.vectors, premise.lengths.cpu(), batch_first=True, enforce_sorted=False
        )
        _, state = self.premise_lstm(packed)
        outputs, _ = self.hypothesis_lstm(hypothesis.vectors, state)
        return self.head(last_output(outputs, hypothesis.lengths))


class ConcatenationLSTM(ThesisLSTM):
    """One LSTM over each sentence, and the two last outputs side by side."""

    def add_layers(self, embedding_size: int, hidden_size: int) -> int:
        self.lstm = nn.LSTM(embedding_size, hidden_size, batch_first=True)
        return 2 * hidden_size

    def forward(self, premise: Sentences, hypothesis: Sentences) -> Tensor:
        return self.head(torch.cat([encode(self.lstm, premise), encode(self.lstm, hypothesis)], 1))
