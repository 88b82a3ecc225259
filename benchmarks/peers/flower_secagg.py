"""Rounds of Flower's own SecAgg+, on the in-process grid that fedpriv uses. Its clients do no training."""

import logging
import time

import numpy as np
from flwr.app import Context
from flwr.client import Client, ClientApp, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.common import NDArrays, ndarrays_to_parameters
from flwr.server import Grid, LegacyContext, ServerApp, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

from fedpriv.flower import run_in_process

STEP = 0.25


class Stepper(NumPyClient):
    def fit(self, parameters: NDArrays, config: object) -> tuple[NDArrays, int, dict[str, float]]:
        return [parameters[0] + STEP], 1, {}


def stepper(context: Context) -> Client:
    return Stepper().to_client()


def seconds(clients: int, parameters: int, neighbors: int, threshold: int) -> float:
    """Of one round. Flower counts a client's own share among its `num_shares`."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    protocol, server = SecAggPlusWorkflow(neighbors + 1, threshold, max_weight=1), ServerApp()
    timings, models = list[float](), list[NDArrays]()

    def timed(grid: Grid, context: Context) -> None:
        began = time.perf_counter()
        protocol(grid, context)
        timings.append(time.perf_counter() - began)

    @server.main()
    def main(grid: Grid, context: Context) -> None:
        strategy = FedAvg(
            fraction_evaluate=0,
            min_fit_clients=clients,
            min_available_clients=clients,
            initial_parameters=ndarrays_to_parameters([np.zeros(parameters, np.float32)]),
            evaluate_fn=lambda round, model, config: models.append(model),
        )
        DefaultWorkflow(fit_workflow=timed)(grid, LegacyContext(context, ServerConfig(num_rounds=1), strategy))

    run_in_process(server, ClientApp(stepper, mods=[secaggplus_mod]), clients)
    np.testing.assert_allclose(models[-1][0], STEP, atol=1e-4)  # it skips a round that fails, without raising
    return timings[0]
