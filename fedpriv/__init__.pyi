from .attacks.guess import Reconstruction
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
from .behaviors.defenses import Quantize
from .behaviors.membership_clients import GradientAscent, PassiveMembership
from .behaviors.membership_server import MembershipServer
from .behaviors.observers import KnownMembers, LabelOnly, Lira, LossThreshold, Membership, Rmia, Shadow, WhiteBox
from .behaviors.properties import PropertyInference
from .behaviors.prototypes import ClassInversion, Gan
from .behaviors.scripts import Ending, MembershipAttack, ScriptedClient, ScriptedServer
from .behaviors.tokens import TokenReader
from .cli.display import show
from .data import (
    AlikeDigits,
    Cifar10,
    Cifar100,
    Csv,
    Diabetes,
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
    RareClass,
    Shards,
    Sites,
    Text,
    TorchData,
)
from .engine import Layout
from .errors import RunError, UserError
from .experiment.audit.command import audit
from .experiment.audit.settings import Canaries
from .experiment.budget import budget
from .experiment.compare import compare
from .experiment.keys.parties import Party
from .experiment.keys.personal import Personal
from .experiment.launch import run
from .experiment.replay import attack
from .experiment.resumption import resume
from .features import Backbone, NoFeatures, Scattering
from .federation.algorithms import FedAvg, FedSgd
from .federation.behavior import Briefing, ClientBriefing, Dispatch, Observer, Turn
from .federation.convex import ObjectivePerturbation, OutputPerturbation
from .federation.defense import Defense
from .federation.dssgd import Dssgd
from .federation.messages import Assignment
from .federation.threat import Threat
from .federation.views import Prior, Recipe, SeenUpdate
from .flower.guest import AppData, AppModel, FlowerApp
from .flower.strategies import Aggregator
from .models import CifarCnn, Cnn, Custom, DssgdCnn, LeNet, Linear, Lstm, Mlp, ResNet, TanhCnn
from .privacy import Central, Distributed, Local, NoPrivacy
from .privacy.events import GaussianEvent, PureEvent
from .privacy.own import NoisePlan
from .privacy.plan import Plan
from .privacy.sparse_vector import SparseVector
from .privacy.workload import Workload
from .results import Result, load
from .rng import Key
from .secagg import Tolerance

__all__ = [
    "Aggregator",
    "AlikeDigits",
    "AppData",
    "AppModel",
    "Assignment",
    "AttributeInference",
    "Backbone",
    "Briefing",
    "Canaries",
    "Central",
    "Cifar10",
    "Cifar100",
    "CifarCnn",
    "ClassInversion",
    "ClientBriefing",
    "Cnn",
    "Csv",
    "Custom",
    "Defense",
    "Diabetes",
    "Dirichlet",
    "Dispatch",
    "Distributed",
    "Dssgd",
    "DssgdCnn",
    "Ending",
    "FashionMnist",
    "FedAvg",
    "FedSgd",
    "FlowerApp",
    "FlowerData",
    "FlowerPartition",
    "Frame",
    "Gan",
    "GaussianEvent",
    "GradientAscent",
    "HonestClient",
    "HonestServer",
    "Iid",
    "ImageFolder",
    "Imprint",
    "Inversion",
    "Key",
    "KnownMembers",
    "LabelOnly",
    "Layout",
    "LeNet",
    "Linear",
    "Lira",
    "Local",
    "LossThreshold",
    "Lstm",
    "Membership",
    "MembershipAttack",
    "MembershipServer",
    "Mlp",
    "Mnist",
    "Mnist5k",
    "Natural",
    "NoFeatures",
    "NoPrivacy",
    "NoisePlan",
    "Npz",
    "ObjectivePerturbation",
    "Observer",
    "OutputPerturbation",
    "Party",
    "PassiveMembership",
    "Personal",
    "Plan",
    "Prior",
    "PropertyInference",
    "PureEvent",
    "Quantize",
    "RareClass",
    "Readout",
    "Recipe",
    "Reconstruction",
    "Record",
    "ResNet",
    "Result",
    "Rmia",
    "RunError",
    "Scattering",
    "ScriptedClient",
    "ScriptedServer",
    "SeenUpdate",
    "Shadow",
    "Shards",
    "Sites",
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
    "Turn",
    "UserError",
    "Vigilant",
    "WhiteBox",
    "Workload",
    "attack",
    "audit",
    "budget",
    "compare",
    "load",
    "resume",
    "run",
    "show",
]
