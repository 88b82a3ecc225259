"""The two apps that `flwr run` starts. Whatever needs torch is imported late: Flower loads this for every message."""

import shlex
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fedpriv.flower.refusal import RefusalError
from fedpriv.flower.supernode import configured_server_app, site_app

if TYPE_CHECKING:
    from fedpriv.experiment.deployed.agreement import Agreement
    from fedpriv.flower import Nodes
    from fedpriv.flower.site import Site


@lru_cache(maxsize=1)  # for simulated nodes, whose processes last
def _agreement(settings: str) -> "Agreement":
    from fedpriv.cli.overrides import parse
    from fedpriv.experiment.deployed.agreement import Agreement

    return Agreement.read(parse(shlex.split(settings)))


def _lead(nodes: "Nodes", config: Mapping[str, Any]) -> None:
    from fedpriv.experiment.deployed.deployment import lead
    from fedpriv.experiment.keys.choices import checked
    from fedpriv.results.folder import new_folder
    from fedpriv.settings import Positive

    out = new_folder(str(config["out"]) or None, "deployed")
    lead(_agreement(str(config["settings"])), nodes, out, checked("timeout", Positive, config["timeout"]))


def _open(client: int, config: Mapping[str, Any], is_simulated: bool) -> "Site":
    if "settings" not in config:
        raise RefusalError("its --node-config has no settings='...', and it takes none from the server")
    from fedpriv.experiment.deployed.site import open_site

    return open_site(_agreement(str(config["settings"])), client, config, is_simulated)


server = configured_server_app(_lead)
client = site_app(_open)
