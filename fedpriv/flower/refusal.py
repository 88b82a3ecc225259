"""How a deployed client tells the server no."""

import logging

from fedpriv.errors import UserError

REFUSED = 102  # the code of an error reply
LOG = logging.getLogger("flwr")  # which Flower shows to the party's owner


class RefusalError(UserError):
    """The server is told this text, so it must not depend on the client's records."""
