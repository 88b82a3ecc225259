"""The built-in models. Input and output sizes come from the data."""

from fedpriv.models.base import ModelChoice
from fedpriv.models.convolutional import CifarCnn, Cnn, DssgdCnn, LeNet, ResNet
from fedpriv.models.custom import Custom
from fedpriv.models.dense import Linear, Mlp
from fedpriv.models.loss import CustomLoss, Loss, loss_for, standard_loss
from fedpriv.models.recurrent import Lstm

__all__ = [
    "CifarCnn",
    "Cnn",
    "Custom",
    "CustomLoss",
    "DssgdCnn",
    "LeNet",
    "Linear",
    "Loss",
    "Lstm",
    "Mlp",
    "ModelChoice",
    "ResNet",
    "loss_for",
    "standard_loss",
]
