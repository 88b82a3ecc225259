"""The `runtime` key: where the clients' app runs."""

import sys
from collections.abc import Callable
from importlib.util import find_spec

from fedpriv.behaviors.ensemble import Groups, GuardedDefense
from fedpriv.errors import UserError
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.staging import guest
from fedpriv.federation.node import Node
from fedpriv.flower import Nodes, client_app, run_in_process, server_app
from fedpriv.flower.state import NodeStates
from fedpriv.foreign import is_own


def check(config: Config, node: Node) -> None:
    """Refuse what would not run on Ray as it does in one process."""
    if config.runtime == "local":
        return
    if sys.platform == "win32":
        raise UserError("runtime: flower needs Linux or macOS. Use WSL, or runtime=local.")
    if not all(map(find_spec, ("ray", "cloudpickle", "psutil"))):
        raise UserError("runtime: flower needs Ray. Run `pip install 'fedpriv[ray]'`, or use runtime=local.")
    if guest.is_hosting(config):
        raise UserError("runtime: a hosted Flower app is watched from this process as it trains. Use runtime=local.")
    own = _own(node)
    if key := next((key for key, thing in own.items() if hasattr(thing, "state_dict")), None):
        raise UserError(
            f"{key}: it has state of its own, and each of Ray's workers would get a copy. "
            "Keep that state in turn.memory, or use runtime=local."
        )
    from fedpriv.flower.simulation import check_cluster
    from fedpriv.flower.worker import check_portable

    check_cluster()
    check_portable({**own, "model": node.engine})


def carry(program: Callable[[Nodes], None], config: Config, node: Node, states: NodeStates) -> None:
    """Run the server's `program` against the nodes."""
    if config.runtime == "local":
        run_in_process(server_app(program), client_app(node), config.nodes, states.records, copies=False)
        return
    from fedpriv.flower.simulation import run_on_ray

    run_on_ray(server_app(program), node, states, _own(node))


def _own(node: Node) -> dict[str, object]:
    """The user's objects on the clients' side. Ours keep all their state in the clients' memory."""
    groups = node.behavior.groups if isinstance(node.behavior, Groups) else ()
    defense = node.defense.defense if isinstance(node.defense, GuardedDefense) else node.defense
    running = {"defense": defense, **{group.key: group.behavior for group in groups}}
    return {key: thing for key, thing in running.items() if is_own(thing)}
