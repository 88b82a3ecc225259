import pytest

from fedpriv.experiment import launch
from fedpriv.experiment.running.workers import threads
from fedpriv.federation.coordinator import Coordinator
from fedpriv.results.files import write_text


@pytest.fixture(autouse=True)
def plain_reports(monkeypatch):
    """Drawing a page takes longer than any of these runs."""
    monkeypatch.setattr(launch, "write_report", lambda result: write_text(result.report, "report"))


@pytest.fixture(autouse=True, scope="module")
def on_one_thread():
    """So that there are workers only where a test asks for them."""
    with threads(1):
        yield


@pytest.fixture
def played(monkeypatch):
    """The number of each round that is played."""
    rounds, play = [], Coordinator.play

    def counted(self, *arguments):
        rounds.append(self.ledger.rounds + 1)
        return play(self, *arguments)

    monkeypatch.setattr(Coordinator, "play", counted)
    return rounds
