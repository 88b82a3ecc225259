from .behaviors import (
    HonestClient,
    HonestServer,
    Imprint,
    Inversion,
    Readout,
    Record,
    Thief,
    TopK,
    TrapWeights,
    Vigilant,
)
from .behaviors.attribute import AttributeInference
from .behaviors.membership_clients import GradientAscent, PassiveMembership
from .behaviors.membership_server import MembershipServer
from .behaviors.observers import KnownMembers, LabelOnly, Lira, LossThreshold, Membership, Rmia, Shadow, WhiteBox
from .behaviors.properties import PropertyInference
from .behaviors.prototypes import ClassInversion, Gan
from .behaviors.tokens import TokenReader
from .data import (
    Cifar10,
    Cifar100,
    Csv,
    Dirichlet,
    FashionMnist,
    FlowerData,
    FlowerPartition,
    Frame,
    Iid,
    ImageFolder,
    Mnist,
    Mnist5k,
    Natural,
    Npz,
    Shards,
    Text,
    TorchData,
)
from .data.alike import AlikeDigits
from .data.diabetes import Diabetes
from .data.rare import RareClass
from .errors import RunError, UserError
from .experiment.audit.command import audit
from .experiment.audit.settings import Canaries
from .experiment.budget import budget
from .experiment.launch import run
from .experiment.personal import Personal
from .experiment.replay import attack
from .experiment.resumption import resume
from .features import Backbone, NoFeatures, Scattering
from .federation.algorithms import FedAvg, FedSgd
from .federation.convex import ObjectivePerturbation, OutputPerturbation
from .federation.dssgd import Dssgd
from .federation.threat import Threat
from .flower.guest import AppData, AppModel, FlowerApp
from .flower.strategies import Aggregator
from .models import CifarCnn, Cnn, Custom, DssgdCnn, LeNet, Linear, Lstm, Mlp, ResNet
from .models.tanh import TanhCnn
from .privacy import Central, Distributed, Local, NoPrivacy
from .privacy.sparse_vector import SparseVector
from .results import Result, load
from .secagg import Tolerance

__all__ = [
    "Aggregator",
    "AlikeDigits",
    "AppData",
    "AppModel",
    "AttributeInference",
    "Backbone",
    "Canaries",
    "Central",
    "Cifar10",
    "Cifar100",
    "CifarCnn",
    "ClassInversion",
    "Cnn",
    "Csv",
    "Custom",
    "Diabetes",
    "Dirichlet",
    "Distributed",
    "Dssgd",
    "DssgdCnn",
    "FashionMnist",
    "FedAvg",
    "FedSgd",
    "FlowerApp",
    "FlowerData",
    "FlowerPartition",
    "Frame",
    "Gan",
    "GradientAscent",
    "HonestClient",
    "HonestServer",
    "Iid",
    "ImageFolder",
    "Imprint",
    "Inversion",
    "KnownMembers",
    "LabelOnly",
    "LeNet",
    "Linear",
    "Lira",
    "Local",
    "LossThreshold",
    "Lstm",
    "Membership",
    "MembershipServer",
    "Mlp",
    "Mnist",
    "Mnist5k",
    "Natural",
    "NoFeatures",
    "NoPrivacy",
    "Npz",
    "ObjectivePerturbation",
    "OutputPerturbation",
    "PassiveMembership",
    "Personal",
    "PropertyInference",
    "RareClass",
    "Readout",
    "Record",
    "ResNet",
    "Result",
    "Rmia",
    "RunError",
    "Scattering",
    "Shadow",
    "Shards",
    "SparseVector",
    "TanhCnn",
    "Text",
    "Thief",
    "Threat",
    "TokenReader",
    "Tolerance",
    "TopK",
    "TorchData",
    "TrapWeights",
    "UserError",
    "Vigilant",
    "WhiteBox",
    "attack",
    "audit",
    "budget",
    "load",
    "resume",
    "run",
]
