"""What keeps the whole suite quick."""

import gc
import os

import pytest

# These folders start processes or make whole runs. The short files come last, and even out the workers' finish.
_SLOWEST_FIRST = ("flower", "docs", "cli", "launch", "experiment", "scripting", "report")


def pytest_collection_modifyitems(items):
    rank = {folder: at for at, folder in enumerate(_SLOWEST_FIRST)}
    items.sort(key=lambda item: rank.get(item.path.parent.name, len(rank)))


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all that the tests imported


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """A run syncs about 20 times, which only a power cut could tell."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield
