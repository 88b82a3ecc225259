"""The apps of docs/flower.md run as they are written, and do what the page says."""

from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from manual import run_examples, summaries_in, write_files
from torch.utils.data import TensorDataset

import fedpriv


def test_the_examples_run(tmp_path, monkeypatch):
    run_examples("flower.md", tmp_path, monkeypatch)
    curious, protected = (summary for summary in summaries_in(tmp_path) if summary.attacks)
    assert curious.attacks["readout"]["exact_recall"] > 0.5
    assert protected.attacks["imprint"]["exact_recall"] == 0 and protected.privacy.unit == "user"

    # A recording holds the truth of its own turn.
    first = min((tmp_path / "runs").iterdir())
    fedpriv.run(scenario=first / "config.yaml", server="honest", record={"rounds": [1]}, out="recorded")
    again = fedpriv.attack("recorded", server=fedpriv.Readout(victims=1)).summary
    assert again.attacks["readout"]["exact_recall"] == curious.attacks["readout"]["exact_recall"]

    with pytest.raises(fedpriv.UserError, match="has no 'batch_size'"):
        fedpriv.run(algorithm=fedpriv.FlowerApp(app="digits", run_config={"batch_size": 2}), clients=2)
    with pytest.raises(fedpriv.UserError, match="share a package name"):
        fedpriv.run(algorithm=fedpriv.FlowerApp(app=Path("digits").rename("other")), clients=2)


def test_an_app_may_wrap_a_numpy_client(tmp_path, monkeypatch):
    write_files("flower.md", tmp_path, monkeypatch)
    app = {}
    exec(Path("digits/digits_app.py").read_text(), app)
    x, y = app["X"], app["Y"]

    class Client(NumPyClient):
        def __init__(self, partition):
            self.rows = 40 * partition + np.random.choice(40, 4, replace=False)  # noqa: NPY002 (another batch each turn)

        def fit(self, parameters, config):
            model = app["network"]()
            model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, parameters), strict=False)))
            torch.nn.functional.cross_entropy(model(x[self.rows]), y[self.rows]).backward()
            torch.optim.SGD(model.parameters(), lr=0.1).step()
            return [each.numpy() for each in model.state_dict().values()], 40, {}

    legacy = ClientApp(lambda context: Client(context.node_config["partition-id"]).to_client())
    data = fedpriv.AppData(test=TensorDataset(x[-300:], y[-300:]))
    server = fedpriv.Readout(rounds=2)
    result = fedpriv.run(algorithm=fedpriv.FlowerApp(app=legacy), data=data, clients=3, rounds=2, server=server, seed=0)
    assert result.summary.attacks["readout"]["exact_recall"] > 0.5
