"""Every key of a run, with its default."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, get_type_hints

from pydantic import Field

from fedpriv.behaviors import HonestClient, HonestServer, Record
from fedpriv.data import DataChoice, Dataset, Iid, Mnist5k, PartitionChoice
from fedpriv.experiment.audit.settings import Canaries
from fedpriv.experiment.keys.devices import DeviceName
from fedpriv.experiment.keys.parties import Party
from fedpriv.experiment.keys.personal import Personal
from fedpriv.features import FeatureChoice, NoFeatures
from fedpriv.federation.algorithms import Algorithm, FedSgd
from fedpriv.federation.behavior import ClientChoice, Observer, ServerChoice
from fedpriv.federation.defense import Defense
from fedpriv.federation.threat import Threat
from fedpriv.flower.strategies import Aggregator
from fedpriv.models import BatchNormPolicy, CustomLoss, Mlp, ModelChoice
from fedpriv.privacy import Distributed, NoPrivacy, PrivacyChoice
from fedpriv.secagg import Tolerance
from fedpriv.settings import Count, Index, NonNegative

UNCHOSEN = Iid()  # told by identity from an iid partition that the user asked for


@dataclass(frozen=True, kw_only=True)
class Config:
    data: DataChoice = field(default_factory=Mnist5k)
    features: FeatureChoice = field(default_factory=NoFeatures)
    partition: PartitionChoice = UNCHOSEN
    clients: Annotated[int, Field(ge=1, le=10**8)] | None = None  # 100, or every natural user
    cohort: Count | None = None  # every client
    rounds: Annotated[int, Field(ge=0, le=10**6)] = 50
    model: ModelChoice = field(default_factory=Mlp)
    batch_norm: BatchNormPolicy = "auto"
    loss: CustomLoss | None = None  # the cross-entropy, or the squared error in regression
    algorithm: Algorithm = field(default_factory=FedSgd)
    aggregator: Aggregator | None = None  # the weighted mean
    privacy: PrivacyChoice = field(default_factory=NoPrivacy)
    secure_aggregation: Literal["auto", "none", "ideal", "protocol"] = "auto"  # auto is ideal under distributed DP
    tolerance: Tolerance = field(default_factory=Tolerance)
    bind_masks: bool = False  # to the model that each client was sent
    threat: Threat = field(default_factory=Threat)
    defense: Defense | None = None
    server: ServerChoice = field(default_factory=HonestServer)
    client: ClientChoice = field(default_factory=HonestClient)
    observer: Observer | None = None
    parties: Mapping[str, Party] = field(default_factory=dict)  # beside those three
    expect: Mapping[str, float] = field(default_factory=dict)  # by keys of the form METRIC.BOUND
    import_from: str | None = None  # a folder with the modules that `_target_` names; by default the scenario's
    audit: Canaries | None = None
    record: Record = field(default_factory=Record)
    personal: Personal = field(default_factory=Personal)
    runtime: Literal["local", "flower"] = "local"
    nodes: Annotated[int, Field(ge=1, le=1024)] = 1
    device: DeviceName = "auto"
    eval_every: Index | None = None  # ten times a run; 0 is only at the end
    show_records: bool = True  # on the report's page; the run folder holds them either way
    checkpoint_seconds: NonNegative = 30.0  # at least so long between two; 0 is after every round
    seed: Index | None = None  # from the operating system
    federation_seed: Index | None = None  # for the partition, initial model and public cohorts; by default from `seed`

    def load(self) -> Dataset:
        """The records as the model gets them."""
        return self.features.apply(self.data.load())

    @property
    def secure(self) -> bool:
        """Whether the server sees only sums."""
        return self.secure_aggregation in ("ideal", "protocol") or isinstance(self.privacy, Distributed)


KEYS = get_type_hints(Config, include_extras=True)
