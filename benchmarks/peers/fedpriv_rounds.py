"""One job of `benchmarks/speed.py` in fedpriv, through `fedpriv.run`."""

import pickle
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

from peers.job import Job, Turns
from torch import nn

import fedpriv
from fedpriv.data import Dataset, Records
from fedpriv.experiment.progress import Progress
from fedpriv.models import CifarCnn, Cnn, Lstm, Mlp, ResNet
from fedpriv.results.summary import RoundLine
from fedpriv.space import Space

BUILT_IN = {"mlp": Mlp, "cnn": Cnn, "cifar_cnn": CifarCnn, "resnet": ResNet, "lstm": Lstm}


@dataclass(frozen=True)
class Prepared:
    """The very arrays that the peers get."""

    job: Job

    def load(self) -> Dataset:
        return Dataset(space_of(self.job), *(Records(*self.job.records(part)) for part in ("train", "test")))


@dataclass(frozen=True)
class Waiting(Progress):
    turns: Turns

    def start(self, label: str, rounds: int) -> None:
        self.turns.wait()

    def round(self, line: RoundLine) -> None:
        # The last round comes with an evaluation, which its own figure leaves out.
        self.turns.wait(line.seconds if line.round == self.turns.job.rounds else None)


def space_of(job: Job) -> Space:
    return pickle.loads((job.folder / "space.pickle").read_bytes())


def model_of(job: Job) -> nn.Module:
    """The built-in twin of the peers' model, with the same initial weights."""
    if job.variant == "forward" or job.work.model not in BUILT_IN:
        return job.model()
    model = BUILT_IN[job.work.model]().build(space_of(job))
    model.load_state_dict(dict(zip(model.state_dict(), job.model().state_dict().values(), strict=True)))
    return model


def settings(job: Job) -> dict[str, Any]:
    work = job.work
    if work.batch is None:  # FedSGD clips the gradient itself, where the peers clip the learning rate times it
        algorithm, clip = fedpriv.FedSgd(lr=work.lr), work.clip / work.lr
    else:
        algorithm, clip = fedpriv.FedAvg(lr=work.lr, batch_size=work.batch), work.clip
    if work.local_dp:
        privacy = fedpriv.Local(unit="instance", clip=clip, noise_multiplier=work.noise)
    else:  # public cohorts have a fixed size, as the peers' do
        privacy = fedpriv.Central(cohorts="public", clip=clip, noise_multiplier=work.noise)
    return {
        **{"data": Prepared(job), "partition": "dirichlet" if job.variant == "unequal" else "iid"},
        **{"clients": work.clients, "cohort": work.cohort, "rounds": job.rounds, "eval_every": 0, "seed": 0},
        **{"model": fedpriv.Custom(model_of(job)), "algorithm": algorithm, "privacy": privacy},
        **({"runtime": "flower", "nodes": job.cores} if job.variant == "ray" else {}),
        **({"secure_aggregation": "ideal"} if job.variant == "summed" else {}),
    }


if __name__ == "__main__":
    turns = Turns()
    with TemporaryDirectory(dir=turns.job.folder) as out:
        accuracy = fedpriv.run(out=out, progress=Waiting(turns), **settings(turns.job)).summary.accuracy
    turns.finish(accuracy)
