"""Setting up the one client of a SuperNode, from that node's own configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from pydantic import BaseModel, NonNegativeInt, ValidationError

from fedpriv.behaviors import HonestClient
from fedpriv.data import Holdings
from fedpriv.errors import UserError
from fedpriv.experiment.deployed.agreement import Agreement
from fedpriv.experiment.staging.setup import guarded
from fedpriv.federation.node import Node
from fedpriv.flower.refusal import LOG, RefusalError
from fedpriv.flower.site import Site
from fedpriv.results.files import write_text


class _Account(BaseModel):
    """What a ledger file holds."""

    turns: NonNegativeInt
    settings: dict[str, str]  # a digest of each, since a turn costs what they say


@dataclass(frozen=True)
class Budget:
    """The turns that a client's epsilon pays for. It counts them in a file, since a server can start another run."""

    turns: int
    settings: dict[str, str]
    ledger: Path | None  # None where there is nothing to protect

    def spent(self) -> int:
        if self.ledger is None or not self.ledger.exists():
            return 0
        try:
            account = _Account.model_validate_json(self.ledger.read_bytes())
        except ValidationError as error:
            raise RefusalError("its ledger cannot be read, so its owner must restore it") from error
        if changed := sorted({key for key, _ in account.settings.items() ^ self.settings.items()}):
            raise RefusalError(
                f"its ledger counts {account.turns} turn(s) under other settings ({', '.join(changed)}). "
                "To grant it a second budget, which adds to the first, its owner names a new ledger"
            )
        return account.turns

    def charge(self) -> None:
        if self.ledger is None:
            return
        with FileLock(f"{self.ledger}.lock"):
            if (spent := self.spent()) >= self.turns:
                raise RefusalError(f"its privacy budget pays for {self.turns} turn(s), and they are spent")
            write_text(self.ledger, _Account(turns=spent + 1, settings=self.settings).model_dump_json(indent=1))


def open_site(agreement: Agreement, client: int, own: Mapping[str, Any], is_simulated: bool) -> Site:
    world, terms = agreement.world, agreement.terms
    config, dataset, plan = world.config, world.dataset, terms.plan
    if not 0 <= client < plan.work.clients:
        raise RefusalError(f"it is client {client}, and its settings have clients 0 to {plan.work.clients - 1}")
    is_private = plan.claim is not None or (config.defense is not None and config.defense.event() is not None)
    needs_ledger = is_private and not is_simulated
    if needs_ledger and not own.get("ledger"):
        raise RefusalError("under DP its --node-config needs ledger='FILE', where it counts its turns")
    turns = int(plan.sampler.worst_case(plan.work.rounds).turns[client])
    ledger = Path(own["ledger"]).expanduser().resolve() if needs_ledger else None
    budget = Budget(turns, {**agreement.fingerprints, "client-id": str(client)}, ledger)

    rows = world.holdings.rows_of(client) if "partition-id" in own else np.arange(len(dataset.train))
    if len(rows) != (declared := plan.work.sizes[client]):
        mismatch = f"records: client {client} holds {len(rows):,}, and {declared:,} are declared."
        if not is_private:
            raise UserError(f"{mismatch} Declare the true count.")
        LOG.warning("%s Batches and weights follow the declared count.", mismatch)  # a refusal would tell the server
    holdings = Holdings(rows, len(rows) * (np.arange(plan.work.clients + 1) > client))
    defense = guarded(config.defense, plan)
    node = Node(dataset.train, holdings, plan, world.engine, HonestClient(), defense, world.key)
    node = replace(node, bind_masks=config.bind_masks, device=world.device)
    return Site(client, node, terms, agreement.fingerprints, budget.spent, budget.charge, is_simulated)
