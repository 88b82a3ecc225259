"""One job of `benchmarks/speed.py` in Flower's own simulation: a node a client, and a Ray actor a core."""

import os

import numpy as np
import torch
from peers.job import Job, Turns


def keep_to_this_machine(job: Job) -> None:
    """Otherwise Flower sends telemetry, and Ray listens outward and asks cloud metadata services where it runs."""
    (job.folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    off = ("FLWR_TELEMETRY_ENABLED", "RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    os.environ.update(dict.fromkeys(("HOME", "FLWR_HOME", "RAY_TMPDIR"), str(job.folder)))
    os.environ.update(dict.fromkeys(off, "0"), FLWR_DISABLE_UPDATE_CHECK="1", FLWR_LOG_LEVEL="ERROR")
    os.environ.update(RAY_ADDRESS="local", RAY_worker_niceness="0")  # as in runtime=flower


def main(turns: Turns) -> None:
    job, work = turns.job, turns.job.work
    keep_to_this_machine(job)  # before Flower is imported, which is when it reads these settings
    from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid, ServerApp, strategy
    from flwr.simulation import run_simulation

    server, client = ServerApp(), ClientApp()

    @client.train()
    def train(message: Message, context: Context) -> Message:
        model, rows = job.model(), job.rows(context.node_config["partition-id"])
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        x, y = (torch.tensor(np.load(job.folder / f"{name}_train.npy", mmap_mode="r")[rows]) for name in "xy")
        sgd, batch = torch.optim.SGD(model.parameters(), work.lr), work.batch or work.records
        for inputs, labels in zip(x.split(batch), y.split(batch), strict=True):
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            sgd.step()
            sgd.zero_grad()
        reply = RecordDict({"arrays": ArrayRecord(model.state_dict()), "size": MetricRecord({"num-examples": len(y)})})
        return Message(reply, reply_to=message)

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        model = job.model()
        averaging = strategy.FedAvg(
            fraction_train=work.cohort / work.clients,
            min_train_nodes=work.cohort,
            min_available_nodes=work.clients,
            fraction_evaluate=0,
        )
        private = strategy.DifferentialPrivacyServerSideFixedClipping(averaging, work.noise, work.clip, work.cohort)
        # Flower evaluates before round 1 and after every round.
        result = private.start(grid, ArrayRecord(model.state_dict()), job.rounds, evaluate_fn=lambda *_: turns.wait())
        model.load_state_dict(result.arrays.to_torch_state_dict())
        turns.finish(job.accuracy(model))

    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    ray = {"init_args": {"num_cpus": job.cores, "include_dashboard": False}}
    run_simulation(server, client, work.clients, backend_config=resources | ray)


if __name__ == "__main__":
    main(Turns())
