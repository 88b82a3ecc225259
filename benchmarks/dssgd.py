"""Seconds for a DSSGD pass over 100 participants of 600 MNIST records, beside a plain PyTorch loop with `topk`.

    python benchmarks/dssgd.py MNIST_FOLDER [PASSES]

Both train the paper's CNN from the same weights, in batches of 32, and upload a tenth. Run nothing else meanwhile.
"""

import copy
import math
import sys
import tempfile
import time
from statistics import median

import torch
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import fedpriv
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.experiment.staging.world import World

ALGORITHM = fedpriv.Dssgd(lr=0.1, batch_size=32, upload=0.1)


def plain_loop(world: World, passes: int) -> tuple[float, float]:
    model, train, test = copy.deepcopy(world.model), world.dataset.train, world.dataset.test
    optimizer = torch.optim.SGD(model.parameters(), ALGORITHM.lr)
    shared, seconds = parameters_to_vector(model.parameters()).detach(), []
    for _ in range(passes):
        began = time.perf_counter()
        for client in range(world.holdings.clients):
            vector_to_parameters(shared.clone(), model.parameters())
            rows = torch.tensor(world.holdings.rows_of(client))
            for batch in rows[torch.randperm(len(rows))].split(ALGORITHM.batch_size):
                optimizer.zero_grad()
                functional.cross_entropy(model(train.x[batch]), train.y[batch]).backward()
                optimizer.step()
            change = parameters_to_vector(model.parameters()).detach() - shared
            largest = change.abs().topk(math.ceil(ALGORITHM.upload * len(change)), sorted=False).indices
            shared[largest] += change[largest]
        seconds.append(time.perf_counter() - began)
    vector_to_parameters(shared, model.parameters())
    with torch.no_grad():
        guesses = torch.cat([model(batch).argmax(1) for batch in test.x.split(500)])
    return median(seconds), float((guesses == test.y).float().mean())


def main() -> None:
    passes = int(sys.argv[2]) if len(sys.argv) > 2 else 3
    settings = {"data": fedpriv.Mnist(path=sys.argv[1]), "model": "dssgd_cnn", "algorithm": ALGORITHM}
    settings |= {"clients": 100, "rounds": passes, "eval_every": 0, "seed": 0}
    config = read_scenario(settings).config("run", 0)
    # First, because the engine changes how the whole process allocates memory, which a plain loop would not.
    seconds, accuracy = plain_loop(World(config, config.data.load()), passes)
    with tempfile.TemporaryDirectory() as out:
        ours = fedpriv.run(**settings, out=out).summary
    print(f"fedpriv     {ours.round_seconds:.2f} s  {ours.accuracy:.2%}")
    print(f"plain loop  {seconds:.2f} s  {accuracy:.2%}  {seconds / ours.round_seconds:.2f}x")


if __name__ == "__main__":
    main()
