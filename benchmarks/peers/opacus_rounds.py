"""One job of `benchmarks/speed.py` in Opacus: DP-SGD on each client in turn, and the mean of their models."""

import itertools
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from opacus import PrivacyEngine
from peers.job import Job, Turns
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.utils.data import DataLoader, TensorDataset

MODES = ("hooks", "functorch", "ew", "ghost")


class Trainer:
    def __init__(self, job: Job, mode: str) -> None:
        self.work, self.model, loss = job.work, job.model(), nn.CrossEntropyLoss()
        self._private, self._optimizer, *rest = PrivacyEngine().make_private(
            module=self.model,
            optimizer=torch.optim.SGD(self.model.parameters(), self.work.lr),
            criterion=loss,
            data_loader=DataLoader(TensorDataset(torch.empty(self.work.records)), self.work.batch),
            noise_multiplier=self.work.noise,
            max_grad_norm=self.work.clip,
            grad_sample_mode=mode,
        )
        self._loss = rest[0] if mode == "ghost" else loss

    def step(self, x: Tensor, y: Tensor) -> None:
        """A Poisson batch by indexing, since Opacus's own loader would only slow it."""
        batch = torch.rand(len(y)) < self.work.batch / len(y)
        self._optimizer.zero_grad()
        self._loss(self._private(x[batch]), y[batch]).backward()
        self._optimizer.step()

    def trained(self, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        vector_to_parameters(weights.clone(), self.model.parameters())
        for _ in range(self.work.records // self.work.batch):
            self.step(x, y)
        return parameters_to_vector(self.model.parameters()).detach()


def fastest_mode(job: Job) -> str:
    seconds, (x, y) = {}, job.records("train")
    x, y = x[job.rows(0)], y[job.rows(0)]
    for mode, threads in itertools.product(MODES, {1, job.cores}):
        torch.set_num_threads(threads)
        step = partial(Trainer(job, mode).step, x, y)
        if (first := min(timeit.repeat(step, number=1, repeat=2))) < 3 * min(seconds.values(), default=first):
            seconds[mode, threads] = timeit.timeit(step, number=10) / 10
    return min(seconds, key=seconds.__getitem__)[0]


def main(turns: Turns) -> None:
    job = turns.job
    with ProcessPoolExecutor(1) as apart:  # so that the memory of the modes that lose does not count
        mode = apart.submit(fastest_mode, job).result()
    x, y = job.records("train")
    clients = [(x[job.rows(client)], y[job.rows(client)]) for client in range(job.work.clients)]
    trainer, model = Trainer(job, mode), job.model()
    weights = parameters_to_vector(model.parameters()).detach()
    turns.wait()
    for _ in range(job.rounds):
        weights = sum(trainer.trained(weights, *records) for records in clients) / len(clients)
        turns.wait()
    vector_to_parameters(weights, model.parameters())
    turns.finish(job.accuracy(model), f", `{mode}`")


if __name__ == "__main__":
    main(Turns())
