"""Features on disk, looked up record by record. So another split or subset of the same images costs nothing."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fedpriv.errors import UserError

VARIABLE = "FEDPRIV_CACHE"
_KEY_BYTES = 16
_BLOCK = 256


def root() -> Path:
    return Path(os.environ.get(VARIABLE) or platformdirs.user_cache_path("fedpriv")).expanduser() / "features"


def keys_of(x: Tensor) -> list[bytes]:
    return [hashlib.sha256(record.data).digest()[:_KEY_BYTES] for record in x.contiguous().numpy()]


@dataclass(frozen=True)
class Cache:
    """A folder of files that never change once they appear. Each holds keys, and a float16 row for each."""

    folder: Path

    @staticmethod
    def open(name: str) -> "Cache":
        with _writing():
            root().mkdir(0o700, parents=True, exist_ok=True)
            (root() / name).mkdir(0o700, exist_ok=True)
        return Cache(root() / name)

    def keys(self) -> set[bytes]:
        return {key for keys, _ in self._files() for key in keys}

    def add(self, keys: Sequence[bytes], rows: Tensor) -> None:
        joined = b"".join(keys)
        tensors = {"keys": torch.frombuffer(bytearray(joined), dtype=torch.uint8), "rows": rows}
        with _writing(), tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            draft = Path(scratch) / "draft"
            save_file(tensors, draft)
            draft.chmod(0o600)
            draft.replace(self.folder / f"{hashlib.sha256(joined).hexdigest()[:16]}.safetensors")

    def read(self, keys: Sequence[bytes]) -> Tensor:
        """A float32 row for each key."""
        files = list(self._files())
        places = {key: (number, row) for number, (own, _) in enumerate(files) for row, key in enumerate(own)}
        numbers, rows = torch.tensor([places[key] for key in keys]).T
        # NumPy asks for huge pages, which are faster to touch and to gather from.
        x = torch.from_numpy(np.empty((len(keys), files[0][1].get_slice("rows").get_shape()[1]), np.float32))
        for number in numbers.unique().tolist():
            stored = files[number][1].get_tensor("rows")
            for block in (numbers == number).nonzero()[:, 0].split(_BLOCK):
                x[block] = stored[rows[block]].float()
        return x

    def _files(self) -> Iterator[tuple[list[bytes], Any]]:
        for path in sorted(self.folder.glob("*.safetensors")):
            try:
                file = safe_open(path, "pt")
                joined = file.get_tensor("keys").numpy().tobytes()
            except (OSError, SafetensorError) as error:
                raise UserError(f"features: cannot read {path} ({error}). Delete it, and it is made anew.") from error
            yield [joined[start : start + _KEY_BYTES] for start in range(0, len(joined), _KEY_BYTES)], file


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"features: cannot write to the cache in {root()} ({error}). Free some space, or set the environment "
            f"variable {VARIABLE} to another folder."
        ) from error
