"""The `device` key: where the heavy work happens.

Messages, views, the global model and whatever a user's script is given stay on the host. Every random draw is made
there too, so a seed gives the same run on each device.
"""

from typing import Literal

import torch

from fedpriv.errors import UserError

DeviceName = Literal["auto", "cpu", "cuda"]


def resolve(name: DeviceName) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        # cuDNN's default keeps 10 bits of each factor, and a norm found so may fall short of its update.
        torch.backends.cudnn.allow_tf32 = False
        return torch.device("cuda")
    if name == "cuda":
        cause = "finds no GPU" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise UserError(f"device: torch {torch.__version__} {cause}. Use device=cpu, or install one that can use it.")
    return torch.device("cpu")
