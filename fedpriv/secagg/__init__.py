"""Secure aggregation: the protocol of Bonawitz et al. (2017), on the sparse graph of Bell et al. (2020).

The server's side and the clients' side are state machines over bytes. They know nothing of Flower or of training.
"""

from fedpriv.secagg.client import Host, Member
from fedpriv.secagg.graph import Graph, Tolerance
from fedpriv.secagg.mail import Ask, Mail, Request, Stage, Words
from fedpriv.secagg.server import Aggregation

__all__ = ["Aggregation", "Ask", "Graph", "Host", "Mail", "Member", "Request", "Stage", "Tolerance", "Words"]
