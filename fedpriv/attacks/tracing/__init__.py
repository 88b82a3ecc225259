"""Tracing given records in the updates of a federation: was this one's gradient among those that were summed?"""

from fedpriv.attacks.tracing.ascent import Ascent, Reach
from fedpriv.attacks.tracing.background import Background
from fedpriv.attacks.tracing.evidence import Evidence
from fedpriv.attacks.tracing.network import Network
from fedpriv.attacks.tracing.regression import Sum, weigh

__all__ = ["Ascent", "Background", "Evidence", "Network", "Reach", "Sum", "weigh"]
