"""Honest and adversarial clients and servers."""

from fedpriv.behaviors.defenses import Quantize, TopK
from fedpriv.behaviors.honest import HonestClient, HonestServer
from fedpriv.behaviors.recorder import Record
from fedpriv.behaviors.thieves import Imprint, Inversion, Readout, Thief, TrapWeights
from fedpriv.behaviors.vigilant import Vigilant

__all__ = [
    "HonestClient",
    "HonestServer",
    "Imprint",
    "Inversion",
    "Quantize",
    "Readout",
    "Record",
    "Thief",
    "TopK",
    "TrapWeights",
    "Vigilant",
]
