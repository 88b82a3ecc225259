"""Small data sets of random images."""

import numpy as np
import torch

from fedpriv.data import Dataset, Records
from fedpriv.rng import Key
from fedpriv.space import Space


def pictures(count=40, shape=(1, 8, 8), seed=0):
    space = Space(shape, classes=2, is_image=True, mean=(0.5,), std=(0.25,))
    pixels = Key.from_seed(seed).generator().integers(256, size=(count + 4, *shape)) / 255
    numbers = np.arange(count + 4)
    records = Records(space.encode(torch.from_numpy(pixels).float()), torch.from_numpy(numbers % 2), numbers, -numbers)
    return Dataset(space, records.take(numbers[:count]), records.take(numbers[count:]))
