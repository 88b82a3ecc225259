from .apps import Nodes, client_app, server_app
from .grid import run_in_process

__all__ = ["Nodes", "client_app", "run_in_process", "server_app"]
