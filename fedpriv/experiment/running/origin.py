"""What a run started from. It goes on from nothing else: its noise is keyed, and the same noise on two sums cancels."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.errors import UserError
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.keys.layers import Layer
from fedpriv.experiment.keys.resolve import describe
from fedpriv.experiment.staging.shelf import Digests
from fedpriv.experiment.staging.world import World
from fedpriv.results.checkpoint import UnreadableError, is_ours, read_checkpoint, write_checkpoint

# The digests tell whether the data only moved, and `Origin.device` whether `auto` meant the same.
MAY_CHANGE = ("data.path", "data.test", "checkpoint_seconds", "device")
START_ANEW = "start a new run, with another seed"

_PLAIN = str | int | float | None


@dataclass(frozen=True)
class Origin:
    settings: dict[str, str]  # by dotted key, the seed among them
    train: str  # these four are digests
    test: str
    holdings: str
    model: str
    threads: int  # their number decides how sums are rounded
    device: str = "cpu"  # and so does this

    @staticmethod
    def of(world: World, digests: Digests, threads: int) -> "Origin":
        state = {name: value for name, value in world.model.state_dict().items() if isinstance(value, Tensor)}
        holdings = _digest(world.dealt.rows, world.dealt.sizes)
        return Origin(_settings(world.config), *digests, holdings, _digest(*state.values()), threads, world.device.type)

    def write(self, path: Path) -> None:
        write_checkpoint(path, asdict(self))

    @staticmethod
    def read(path: Path) -> "Origin":
        try:
            return Origin(**read_checkpoint(path))
        except (UnreadableError, TypeError) as error:
            raise UserError(
                f"{path} cannot be read ({error}), so nothing shows what this run started from. "
                f"Restore it, use the fedpriv that wrote it, or {START_ANEW}."
            ) from error

    def check(self, now: "Origin", folder: Path) -> None:
        """A key that only a later fedpriv has is not compared. The rounds are, as for any change in the code."""
        for key, was in self.settings.items():
            if key not in MAY_CHANGE and (value := now.settings.get(key, "missing")) != was:
                change = "is another" if "seed" in key else f"was {was:.80}, and is now {value:.80}"
                raise UserError(f"{key}: it {change}, but {folder} cannot change. Put it back, or {START_ANEW}.")
        if (self.train, self.test, self.holdings) != (now.train, now.test, now.holdings):
            raise UserError(
                f"data: these are not the records, or the clients, that {folder} started with. "
                f"Point data.path at the original, or {START_ANEW}."
            )
        if self.device != now.device:
            raise UserError(
                f"device: {folder} began on {self.device}, and {now.device} rounds differently. "
                f"Add device={self.device}, or {START_ANEW}."
            )
        if self.model != now.model:
            raise UserError(
                f"model: these are not the initial weights that {folder} started with. Give the same model again "
                f"(an instance must be made under the same torch.manual_seed), or {START_ANEW}."
            )


def is_foreign(choice: object) -> bool:
    """Whether it is an object of the user's own, or holds one."""
    if isinstance(choice, Mapping | list | tuple):
        return any(map(is_foreign, choice.values() if isinstance(choice, Mapping) else choice))
    if is_dataclass(choice) and is_ours(type(choice)):
        return any(is_foreign(getattr(choice, each.name)) for each in fields(choice))
    return not isinstance(choice, _PLAIN)


def _settings(config: Config) -> dict[str, str]:
    """With the attributes of the user's own objects, which `config.yaml` holds in part or not at all."""
    settings = Layer.of(describe(config)).settings
    named = {f"parties.{name}.{party.role}": party.choice for name, party in config.parties.items()}
    for group, choice in (vars(config) | named).items():
        if group != "data" and not is_ours(type(choice)):
            settings |= {f"{group}.{name}": value for name, value in getattr(choice, "__dict__", {}).items()}
    return {key: _text(value) for key, value in settings.items() if key not in MAY_CHANGE}


def _text(value: Any) -> str:
    if isinstance(value, Tensor | np.ndarray):
        return f"<array {_digest(value):.16}>"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{_text(key)}: {_text(each)}' for key, each in value.items()))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, int | float) and not isinstance(value, bool):  # 1 may come back from a file as 1.0
        return str(value).removesuffix(".0")
    return repr(value) if isinstance(value, _PLAIN) else f"<{type(value).__name__}>"


def _bytes(tensor: Tensor) -> NDArray[np.uint8]:
    """NumPy lacks some of torch's types."""
    return tensor.detach().to_dense().contiguous().view(-1).view(torch.uint8).numpy(force=True)


def _digest(*arrays: Any) -> str:
    state = hashlib.sha256()
    for array in arrays:
        values = _bytes(array) if isinstance(array, Tensor) else array
        state.update(repr(values.tolist()).encode() if values.dtype.hasobject else values.tobytes())
    return state.hexdigest()
