"""Setting up the one client of a SuperNode, from that node's own configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fedpriv.behaviors import HonestClient
from fedpriv.data import Holdings
from fedpriv.errors import UserError
from fedpriv.experiment.agreement import Agreement
from fedpriv.experiment.setup import guarded
from fedpriv.federation.node import Node
from fedpriv.flower.site import Site
from fedpriv.flower.supernode import LOG, RefusalError
from fedpriv.results.files import write_text


@dataclass(frozen=True)
class Budget:
    """The turns that a client's epsilon pays for. It counts them in a file, since a server can start another run."""

    turns: int
    ledger: Path | None  # None where there is nothing to protect

    def spent(self) -> int:
        return int(self.ledger.read_text()) if self.ledger and self.ledger.exists() else 0

    def charge(self) -> None:
        if self.ledger is None:
            return
        with FileLock(f"{self.ledger}.lock"):
            if (spent := self.spent()) >= self.turns:
                raise RefusalError(f"its privacy budget pays for {self.turns} turn(s), and they are spent")
            write_text(self.ledger, f"{spent + 1}\n")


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
    budget = Budget(turns, Path(own["ledger"]).expanduser() if needs_ledger else None)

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
