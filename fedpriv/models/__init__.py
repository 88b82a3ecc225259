"""The built-in models, the user's own, and losses. Input and output sizes come from the data."""

from fedpriv.models.admission import Admitted, BatchNormPolicy, admit, with_group_norm
from fedpriv.models.base import ModelChoice
from fedpriv.models.batch_norm import measure_statistics
from fedpriv.models.convolutional import CifarCnn, Cnn, DssgdCnn, LeNet, ResNet, TanhCnn
from fedpriv.models.custom import Custom
from fedpriv.models.dense import Linear, Mlp
from fedpriv.models.loss import CustomLoss, Loss, loss_for, standard_loss
from fedpriv.models.recurrent import Lstm

__all__ = [
    "Admitted",
    "BatchNormPolicy",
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
    "TanhCnn",
    "admit",
    "loss_for",
    "measure_statistics",
    "standard_loss",
    "with_group_norm",
]
