"""Data sets, and the ways to deal their training records to clients."""

from fedpriv.data.cifar import Cifar10, Cifar100
from fedpriv.data.flower_datasets import FlowerData, FlowerPartition
from fedpriv.data.image_folder import ImageFolder
from fedpriv.data.mnist import FashionMnist, Mnist, Mnist5k
from fedpriv.data.npz import Npz
from fedpriv.data.partitions import Dirichlet, Holdings, Iid, Natural, PartitionChoice, Shards
from fedpriv.data.records import DataChoice, Dataset, Records
from fedpriv.data.tables import Csv, Frame
from fedpriv.data.text import Text
from fedpriv.data.torch_data import TorchData

__all__ = [
    "Cifar10",
    "Cifar100",
    "Csv",
    "DataChoice",
    "Dataset",
    "Dirichlet",
    "FashionMnist",
    "FlowerData",
    "FlowerPartition",
    "Frame",
    "Holdings",
    "Iid",
    "ImageFolder",
    "Mnist",
    "Mnist5k",
    "Natural",
    "Npz",
    "PartitionChoice",
    "Records",
    "Shards",
    "Text",
    "TorchData",
]
