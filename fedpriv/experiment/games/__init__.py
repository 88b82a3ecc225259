"""A module for each kind of attack. Importing it registers its game with `pose`."""

from fedpriv.experiment.games import attribute, properties, prototypes, released, scripts, theft, tokens, tracing

__all__ = ["attribute", "properties", "prototypes", "released", "scripts", "theft", "tokens", "tracing"]
