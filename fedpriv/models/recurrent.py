"""Models for sequences of tokens."""

from dataclasses import dataclass

from torch import Tensor, nn

from fedpriv.errors import UserError
from fedpriv.settings import Count
from fedpriv.space import Space


@dataclass(frozen=True)
class Lstm:
    """An embedding, an LSTM, and a dense layer on its last output."""

    embedding: Count = 8
    width: Count = 128
    layers: Count = 1

    def build(self, space: Space) -> nn.Module:
        if not space.vocabulary:
            raise UserError("model: lstm needs sequences of tokens, such as data=text. Use mlp for these records.")
        return _Reader(self, space)


class _Reader(nn.Module):
    def __init__(self, sizes: Lstm, space: Space) -> None:
        super().__init__()
        self.embedding = nn.Embedding(space.vocabulary, sizes.embedding)
        self.lstm = nn.LSTM(sizes.embedding, sizes.width, sizes.layers, batch_first=True)
        self.head = nn.Linear(sizes.width, space.outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        out: Tensor = self.head(self.lstm(self.embedding(tokens))[0][:, -1])
        return out
