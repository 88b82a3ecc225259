"""One job of `benchmarks/speed.py` in pfl-research."""

from typing import Any

import torch
from peers.job import Turns
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from pfl.privacy import CentrallyAppliedPrivacyMechanism, GaussianMechanism
from torch import Tensor, nn


class Classifier(nn.Module):
    """pfl asks a module for its own loss and metrics. It reports none here, so that only training is timed."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def loss(self, x: Tensor, y: Tensor, eval: bool = False) -> Tensor:
        return nn.functional.cross_entropy(self.body(x), y)

    def metrics(self, x: Tensor, y: Tensor, eval: bool = True) -> dict[str, Any]:
        return {}


class Waiting(TrainingProcessCallback):
    def __init__(self, turns: Turns) -> None:
        self._turns = turns

    def after_central_iteration(self, *arguments: Any, **keywords: Any) -> tuple[bool, Metrics]:
        self._turns.wait()
        return False, Metrics()


def main(turns: Turns) -> None:
    job, work = turns.job, turns.job.work
    (x, y), classifier = job.records("train"), Classifier(job.model())
    population = FederatedDataset(
        lambda user: Dataset((x[job.rows(user)], y[job.rows(user)]), user_id=user),
        get_user_sampler("minimize_reuse", list(range(work.clients))),
    )
    privacy = CentrallyAppliedPrivacyMechanism(GaussianMechanism(work.clip, work.noise))
    schedule = NNAlgorithmParams(
        central_num_iterations=job.rounds,
        train_cohort_size=work.cohort,
        val_cohort_size=0,
        evaluation_frequency=job.rounds + 1,
    )
    turns.wait()
    FederatedAveraging().run(
        schedule,
        SimulatedBackend(population, population, [privacy]),
        PyTorchModel(classifier, torch.optim.SGD, torch.optim.SGD(classifier.parameters(), lr=1)),
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=work.lr, local_batch_size=work.batch),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[Waiting(turns)],
        send_metrics_to_platform=False,
    )
    turns.finish(job.accuracy(classifier.body))


if __name__ == "__main__":
    main(Turns())
