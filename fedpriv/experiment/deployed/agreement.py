"""The settings of a deployed federation. The server and each client read a copy of their own."""

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedpriv.errors import UserError
from fedpriv.experiment.keys import choices
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.keys.layers import Layer
from fedpriv.experiment.keys.resolve import describe, resolve
from fedpriv.experiment.staging import guest
from fedpriv.experiment.staging.world import World
from fedpriv.federation.terms import Terms
from fedpriv.models.batch_norm import batch_norms
from fedpriv.privacy import Central
from fedpriv.settings import Count
from fedpriv.yamlfile import read_yaml

_ATTACK = "an attack is scored against the clients' records, which only a simulation has"
_SIMULATED = {
    **dict.fromkeys(("server", "client", "observer", "parties", "record"), _ATTACK),
    "expect": "`flwr run` has no exit status to report it by",
    "audit": "an audit plants records on the clients and reruns them",
    "threat": "real clients drop out or collude by themselves",
    "personal": "personal models are scored on the clients' records",
    "seed": "whoever knows it can subtract the noise, so each party draws its own secret",
    **dict.fromkeys(("runtime", "nodes"), "each SuperNode holds one client"),
}
_OWN = ("data", "seed", "device", "eval_every", "checkpoint_seconds", "import_from")  # the parties may differ in these


@dataclass(frozen=True, eq=False)
class Agreement:
    world: World  # with this party's own records, and a seed that it alone knows
    terms: Terms
    fingerprints: dict[str, str]  # of what all parties must have in common, by key

    @staticmethod
    def read(settings: Mapping[str, Any]) -> "Agreement":
        """From a run's keys, `records`, and maybe a `scenario` file that holds more of them."""
        config, records = _resolve(dict(settings))
        plain = config.data.load()
        world = World(replace(config, seed=secrets.randbits(128)), config.features.apply(plain))
        terms = world.terms(np.array(records, np.int64))
        if terms.plan.claim is not None and plain.leak is not None:
            raise UserError(plain.leak)
        if batch_norms(world.model):
            raise UserError("batch_norm: its statistics would have to leave the clients. Use batch_norm=group.")
        # Classes and scales come from the test records, so with the same ones all parties' inputs mean the same.
        test = repr(plain.space).encode() + plain.test.x.numpy().tobytes() + plain.test.y.numpy().tobytes()
        common = {key: repr(value).encode() for key, value in describe(config).items() if key not in _OWN}
        common |= {"records": repr(records).encode(), "data": test}
        return Agreement(world, terms, {key: hashlib.sha256(text).hexdigest() for key, text in common.items()})


def _resolve(given: dict[str, Any]) -> tuple[Config, list[int]]:
    written = read_yaml(Path(given.pop("scenario")).expanduser()) if "scenario" in given else {}
    records = given.pop("records", written.pop("records", None))
    if key := next((key for key in ("arms", "repeats", "about", "out") if key in given | written), None):
        raise UserError(f"{key}: these settings are those of one deployed run. Leave it out.")
    layers = [Layer.of(written), Layer.of(given)]
    config = resolve(layers)
    for layer in layers:
        layer.check_all_taken()
    _refuse_simulation(config)
    if config.clients is None or records is None:
        raise UserError(
            "clients, records: no client tells the server its count, so declare both, such as clients=3 records=500 "
            "or records=[500,800,200]. They are public."
        )
    records = choices.checked("records", Count | list[Count], records)
    sizes = [records] * config.clients if isinstance(records, int) else records
    if len(sizes) != config.clients:
        raise UserError(f"records: it has {len(sizes)} counts for {config.clients} clients. Give one, or one each.")
    if isinstance(config.privacy, Central) and config.privacy.cohorts == "auto":
        # Only those who attend get a message, so whoever sees a node's traffic knows the cohort.
        config = replace(config, privacy=replace(config.privacy, cohorts="public"))
    masks = "protocol" if config.secure and config.secure_aggregation == "auto" else config.secure_aggregation
    return replace(config, secure_aggregation=masks, federation_seed=config.federation_seed or 0), sizes


def _refuse_simulation(config: Config) -> None:
    for key, reason in _SIMULATED.items():
        if getattr(config, key) != getattr(Config(), key):
            raise UserError(
                f"{key}: it does not go with `flwr run`, since {reason}. Leave it out, or use `fedpriv run`."
            )
    if config.secure_aggregation == "ideal":
        raise UserError(
            "secure_aggregation: only a simulation can take a sum on trust. Use secure_aggregation=protocol."
        )
    if guest.is_hosting(config):
        raise UserError("algorithm: a hosted Flower app runs only in a simulation. Use `fedpriv run`.")
