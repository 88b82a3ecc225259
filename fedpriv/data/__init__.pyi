from .alike import AlikeDigits
from .cifar import Cifar10, Cifar100
from .diabetes import Diabetes
from .flower_datasets import FlowerData
from .flower_partition import FlowerPartition
from .image_folder import ImageFolder
from .mnist import FashionMnist, Mnist, Mnist5k
from .npz import Npz
from .partitions import Dirichlet, Holdings, Iid, Natural, PartitionChoice, RareClass, Shards
from .records import DataChoice, Dataset, Records
from .sites import Sites
from .tables.choices import Csv
from .tables.frame import Frame
from .text import Text
from .torch_data import TorchData

__all__ = [
    "AlikeDigits",
    "Cifar10",
    "Cifar100",
    "Csv",
    "DataChoice",
    "Dataset",
    "Diabetes",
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
    "RareClass",
    "Records",
    "Shards",
    "Sites",
    "Text",
    "TorchData",
]
