import json
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from fedpriv.federation.views import Recipe
from fedpriv.results.checkpoint import UnreadableError, read_checkpoint, write_checkpoint


@dataclass
class Own:
    count: int = 0


def test_values_come_back_as_they_were(tmp_path):
    plain = {1: (None, True, 2**130, 0.1, float("inf")), "a": [{3}, Counter(b=2)], (4, 5): Recipe(2, 1, noise=0.5)}
    matrix = torch.arange(6.0).view(2, 3).T
    write_checkpoint(tmp_path / "a.npz", [plain, matrix, matrix, np.arange(3), np.float32(0.1), torch.tensor(7)])
    again, one, two, array, scalar, step = read_checkpoint(tmp_path / "a.npz")
    assert repr(again) == repr(plain)
    assert (one is two, one.stride(), one.tolist()) == (True, (1, 3), matrix.tolist())
    assert repr((array, scalar, step)) == repr((np.arange(3), np.float32(0.1), torch.tensor(7)))


@pytest.mark.parametrize("value", [Own(), len, defaultdict(list), np.array([{}])])
def test_what_would_not_come_back_is_not_written(tmp_path, value):
    with pytest.raises(TypeError, match="it holds"):
        write_checkpoint(tmp_path / "a.npz", {"value": value})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("version", "value", "message"),
    [
        (2, 0, "its format is 2"),
        (1, ["array", "objects"], "allow_pickle=False"),
        (1, ["dataclass", "subprocess", "Popen", {}], "not one of fedpriv's"),
        (1, ["dataclass", "this", "Zen", {}], "this"),
    ],
)
def test_a_file_can_make_no_code_run(tmp_path, version, value, message):
    text = json.dumps({"format_version": version, "value": value}).encode()
    np.savez(tmp_path / "a.npz", json=np.frombuffer(text, np.uint8), objects=np.array([{}]))
    with pytest.raises(UnreadableError, match=message):
        read_checkpoint(tmp_path / "a.npz")
    assert "this" not in sys.modules
