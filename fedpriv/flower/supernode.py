"""The apps of a deployment, where a SuperNode holds one client and trusts no message.

Flower starts a process for each message, so whatever needs torch is imported late: most stages of a secure sum do not.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable
from flwr.serverapp import Grid, ServerApp

from fedpriv.errors import UserError
from fedpriv.flower.mail import keep_host, pack_mail, take_host, unpack_request
from fedpriv.flower.refusal import LOG, REFUSED, RefusalError
from fedpriv.flower.tickets import used_once
from fedpriv.secagg import Stage

if TYPE_CHECKING:
    from fedpriv.flower.apps import Nodes
    from fedpriv.flower.site import Site

Opener = Callable[[int, Mapping[str, Any], bool], "Site"]
"""From the client's number, the node's own configuration, and whether the node is simulated."""


def configured_server_app(program: Callable[["Nodes", Mapping[str, Any]], None]) -> ServerApp:
    """An app that runs `program` with the run's configuration."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        from fedpriv.flower.apps import Nodes

        program(Nodes(grid), context.run_config)

    return app


def site_app(open_site: Opener) -> ClientApp:
    app = ClientApp(mods=[_discreet, _one_at_a_time])

    def site_of(context: Context) -> "Site":
        # The run's configuration is the server's word. Only a simulated node has nothing else to go by.
        simulated = _is_simulated(context)
        config = {**context.run_config, **context.node_config} if simulated else context.node_config
        return open_site(_client(context), config, simulated)

    @app.query()
    def introduce(message: Message, context: Context) -> Message:
        site = site_of(context)
        about = ConfigRecord({"client": site.client, "spent": site.spent(), "simulated": site.is_simulated})
        return Message(RecordDict({"about": about, "terms": ConfigRecord(dict(site.fingerprints))}), reply_to=message)

    @app.query("mail")
    def answer(message: Message, context: Context) -> Message:
        request, client = unpack_request(message.content.config_records["request"]), _client(context)
        if request.stage == Stage.UPDATE:
            raise RefusalError("that stage comes with a model")
        host = take_host(context.state)
        mail = host.answer(replace(request, mail={client: request.mail[client]}))
        keep_host(context.state, host, request)
        return Message(RecordDict({"mail": pack_mail(mail)}), reply_to=message)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        return Message(site_of(context).take_turn(message.content, context.state), reply_to=message)

    return app


def _is_simulated(context: Context) -> bool:
    return "settings" not in context.node_config and "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _client(context: Context) -> int:
    numbers = [context.node_config[key] for key in ("client-id", "partition-id") if key in context.node_config]
    if len(numbers) != 1 or type(numbers[0]) is not int:
        raise RefusalError("its --node-config needs either client-id=NUMBER or partition-id=NUMBER")
    return numbers[0]


def _one_at_a_time(message: Message, context: Context, call: ClientAppCallable) -> Message:
    if _is_simulated(context):  # it moves between machines, and has nothing to hide
        return call(message, context)
    with used_once(context.state):
        return call(message, context)


def _discreet(message: Message, context: Context, call: ClientAppCallable) -> Message:
    """Flower would send the server an exception's text, which may quote a record."""
    try:
        return call(message, context)
    except RefusalError as refusal:
        LOG.error("Refused: %s.", refusal)
        return Message(Error(REFUSED, str(refusal)), reply_to=message)
    except Exception as error:
        LOG.error("%s", error, exc_info=not isinstance(error, UserError))
        return Message(Error(0, "it failed, and the cause is in its own log"), reply_to=message)
