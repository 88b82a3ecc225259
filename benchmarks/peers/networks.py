"""The timed models as a user would write them, in plain PyTorch. All but the transformer are twins of built-in ones."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Mlp(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.hidden, self.head = nn.Linear(28 * 28, 256), nn.Linear(256, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(functional.relu(self.hidden(x.flatten(1))))


class Cnn(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 16, 8, 2, padding=3), nn.Conv2d(16, 32, 4, 2)
        self.hidden, self.head = nn.Linear(512, 32), nn.Linear(32, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(torch.tanh(self.first(x)), 2, 1)
        x = functional.max_pool2d(torch.tanh(self.second(x)), 2, 1)
        return self.head(torch.tanh(self.hidden(x.flatten(1))))


class CifarCnn(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 32, 3), nn.Conv2d(32, 64, 3)
        self.hidden, self.head = nn.Linear(64 * 14 * 14, 128), nn.Linear(128, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.second(self.first(x).relu()).relu(), 2)
        x = self.hidden(functional.dropout(x, 0.25, self.training).flatten(1)).relu()
        return self.head(functional.dropout(x, 0.5, self.training))


class ResNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = _normed(3, 16, 3, 1)
        self.blocks = nn.Sequential(_Block(16, 16), _Block(16, 32), _Block(32, 64))
        self.head = nn.Linear(64, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(x).relu()).mean((2, 3)))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = _normed(inputs, outputs, 3, stride), _normed(outputs, outputs, 3, 1)
        self.shortcut = _normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def _normed(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.GroupNorm(4, outputs))


class Lstm(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.tokens, self.lstm = nn.Embedding(classes, 8), nn.LSTM(8, 128, batch_first=True)
        self.head = nn.Linear(128, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(self.tokens(x))[0][:, -1])


class Transformer(nn.Module):
    def __init__(self, classes: int, window: int = 32, width: int = 64) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(classes, width), nn.Parameter(torch.zeros(window, width))
        self.body = nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True), 2)
        self.head = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(self.tokens(x) + self.places)[:, -1])


NETWORKS = {"mlp": Mlp, "cnn": Cnn, "cifar_cnn": CifarCnn, "resnet": ResNet, "lstm": Lstm, "transformer": Transformer}
