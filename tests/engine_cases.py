"""Models and helpers that the engine's tests share."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from fedpriv import models
from fedpriv.engine import Group, Layout, engine_for
from fedpriv.models.batch_norm import FrozenBatchNorm
from fedpriv.rng import Key
from fedpriv.space import Space

FAST_WAYS = ("auto", "batched", "factored")
CLASSES = 3


class Written(nn.Module):
    """A module from a forward function, which gets the module itself and a batch."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def own_mlp():
    def forward(m, x):
        x = F.relu(m.first(x.view(x.size(0), -1)), inplace=True)
        hidden = m.second(F.dropout(x, 0.3, m.training))
        hidden += x
        return m.last(m.norm(hidden.tanh_()))

    layers = {"first": nn.Linear(128, 24), "second": nn.Linear(24, 24), "last": nn.Linear(24, CLASSES)}
    return Written(forward, norm=nn.LayerNorm(24), **layers)


def own_cnn():
    def forward(m, x):
        x = F.max_pool2d(F.relu(m.first((x - m.mean) / 2)), 2)
        x = torch.cat([F.dropout2d(m.second(x), 0.25), F.gelu(x)], dim=1)
        x = x * torch.sigmoid(x.mean((2, 3), keepdim=True))
        return F.log_softmax(m.last(F.avg_pool2d(x, 2).reshape(len(x), -1)), dim=1)

    first, second = nn.Conv2d(2, 3, 3, padding="same"), nn.Conv2d(3, 5, (3, 1), padding=(2, 0), dilation=2, bias=False)
    model = Written(forward, first=first, second=second, last=nn.Linear(32, CLASSES))
    model.register_buffer("mean", torch.tensor([0.5, -0.5]).view(2, 1, 1))
    return model


def tied_and_frozen():
    conv, shared, twin = nn.Conv2d(2, 2, 3, padding=1), nn.Linear(20, 20), nn.Linear(20, 20)
    twin.weight = shared.weight
    frozen, last = nn.Linear(128, 20).requires_grad_(False), nn.Linear(20, CLASSES)
    last.bias.requires_grad_(False)
    stem = [nn.Conv2d(2, 2, 1).requires_grad_(False), conv, nn.Tanh(), conv, nn.Flatten()]
    body = nn.Sequential(*stem, frozen, shared, nn.ReLU(inplace=True), twin, nn.Tanh(), shared, last)
    return Written(lambda m, x: (m.ignored(x), m.body(x))[1], body=body, ignored=nn.Linear(8, 2))


def sequence():
    def forward(m, x):
        tokens = m.embed(x.flatten(2).transpose(1, 2)[:, :3]).relu()
        return m.last(m.mix(tokens).permute(0, 2, 1).contiguous().sum(-1))

    return Written(forward, embed=nn.Linear(2, 30), mix=nn.Linear(30, 30), last=nn.Linear(30, CLASSES))


def cropped():
    stem = [nn.Conv2d(2, 2, 5, padding=(12, 11)), nn.Tanh(), nn.MaxPool2d(3), nn.Conv2d(2, 3, 4), nn.Tanh()]
    return nn.Sequential(*stem, nn.MaxPool2d(4), nn.Flatten(), nn.Linear(3, CLASSES))


def ragged():
    """Its pools leave rows and columns unread, and one convolution pads unevenly."""
    return nn.Sequential(
        *(nn.Conv2d(2, 3, 2, padding="same"), nn.ReLU(), nn.Conv2d(3, 3, 3, (1, 2), padding=(1, 2)), nn.AvgPool2d(2)),
        *(nn.Conv2d(3, 4, (2, 1)), nn.Tanh(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(4, CLASSES)),
    )


def frozen_statistics():
    norm, plain = nn.BatchNorm2d(3), nn.BatchNorm2d(3, affine=False)
    for values in (norm.running_mean, norm.running_var, norm.weight, plain.running_var):
        nn.init.uniform_(values, 0.5, 2)
    stem = [nn.Conv2d(2, 3, 3, 2), FrozenBatchNorm(norm), nn.ReLU(inplace=True), FrozenBatchNorm(plain)]
    return nn.Sequential(*stem, nn.Flatten(), nn.Linear(27, CLASSES))


def frozen_stem():
    """The first layer that trains is a norm, whose input needs no gradient."""
    stem = [nn.Conv2d(2, 4, 3, 2).requires_grad_(False), nn.GroupNorm(2, 4), nn.ReLU()]
    return nn.Sequential(*stem, nn.Flatten(), nn.Linear(36, CLASSES))


def built_in(choice, shape):
    return lambda: choice.build(Space(shape, CLASSES)), shape


MODELS = {
    "linear": built_in(models.Linear(), (40,)),
    "mlp": built_in(models.Mlp((30, 20)), (1, 6, 6)),
    "no_bias": (lambda: nn.Sequential(nn.Linear(30, 20, bias=False), nn.ReLU(), nn.Linear(20, CLASSES)), (30,)),
    "cnn": built_in(models.Cnn(), (1, 20, 20)),
    "cifar_cnn": built_in(models.CifarCnn(), (3, 8, 8)),
    "lenet": built_in(models.LeNet(), (1, 16, 16)),
    "resnet": built_in(models.ResNet(width=4), (3, 6, 6)),
    **{
        build.__name__: (build, (2, 8, 8))
        for build in (own_mlp, own_cnn, tied_and_frozen, sequence, ragged, cropped, frozen_statistics, frozen_stem)
    },
}


def case(name, dtype=torch.float32, records=24):
    """A model with inputs and labels."""
    build, shape = MODELS[name]
    with Key.from_seed(0).child(name).as_torch_default():
        return build().to(dtype), torch.randn(records, *shape, dtype=dtype), torch.randint(CLASSES, (records,))


def groups_of(*batches, divisor=None):
    """A group for each list of batches."""
    return [
        Group([np.array(rows, np.int64) for rows in steps], Key.from_seed(number), divisor)
        for number, steps in enumerate(batches)
    ]


@dataclass
class Result:
    """Everything that an engine says, in the order of the groups."""

    full: torch.Tensor
    norms: torch.Tensor
    losses: torch.Tensor
    dropped: torch.Tensor
    total: torch.Tensor


def run(way, model, x, y, groups, rule, scales=None, clip=None, starts=None):
    """`way` may be an engine. The total uses `scales`, or clips to `clip`, or is the plain sum."""
    engine = engine_for(model, x[:2], way) if isinstance(way, str) else way
    order, parts, total = [], [], 0
    for updates in engine.train(Layout.of(model).read(model) if starts is None else starts, x, y, groups, rule):
        norms = updates.norms()
        chosen = torch.ones_like(norms) if scales is None else scales[updates.groups]
        if clip is not None:
            chosen = torch.where(norms.isfinite(), (clip / norms).clamp(max=1), 0)
        total = total + updates.weighted_sum(chosen)
        order.extend(updates.groups)
        parts.append((updates.full(), norms, updates.losses, updates.dropped))
    assert sorted(order) == list(range(len(groups)))
    return Result(*(torch.cat(column)[np.argsort(order)] for column in zip(*parts, strict=True)), total)


class Block(nn.Module):
    """A residual block as people usually write it, with batch norm and in-place operations."""

    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        shrink = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shrink) if stride > 1 else None

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


def resnet18(in_channels, num_classes, width=64):
    layers = [nn.Conv2d(in_channels, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
    layers.append(nn.MaxPool2d(3, 2, 1))
    for stride in (1, 2, 2, 2):
        layers += [Block(width, width * stride, stride), Block(width * stride, width * stride, 1)]
        width *= stride
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten(), nn.Linear(width, num_classes))
