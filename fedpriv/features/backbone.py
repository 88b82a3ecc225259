"""Features from a frozen network that was trained on public images."""

import hashlib
import inspect
import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fedpriv.data import Dataset
from fedpriv.errors import UserError
from fedpriv.features.base import Transform, check_images, extract
from fedpriv.space import Space

_VERSION = 1  # raise it when the features change, so that no cache is misread
_CONFIG, _PREPROCESSOR, _WEIGHTS = _FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
_FIX = f"Give a vision model of the transformers library, by hub name or as a folder with {', '.join(_FILES)}."


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """The pooled output of a `transformers` vision model, standardized within each record.

    `model` is a folder, or a name on the Hugging Face hub. Images are stretched to `size` by `size` pixels.
    The guarantee does not cover what the model was trained on.
    """

    model: str = "microsoft/resnet-18"
    size: Annotated[int, Field(ge=1, le=1024)] = 224
    precision: Literal["float32", "bfloat16"] = "float32"

    def apply(self, dataset: Dataset) -> Dataset:
        check_images("backbone", dataset.space)
        if (channels := dataset.space.shape[0]) not in (1, 3):
            raise UserError(f"features: backbone needs gray or RGB images, not {channels} channels. Use scattering.")
        if find_spec("transformers") is None:
            raise UserError("features: backbone needs an optional library. Run `pip install 'fedpriv[backbone]'`.")
        folder = self._folder()
        recipe = repr((_VERSION, self.size, self.precision, [_sha256(folder / name) for name in _FILES]))
        return extract(dataset, "backbone", recipe, lambda: self._transform(folder))

    def _folder(self) -> Path:
        folder = Path(self.model).expanduser()
        if not folder.is_dir():
            from huggingface_hub import snapshot_download

            try:
                folder = Path(snapshot_download(self.model, allow_patterns=list(_FILES)))
            except (OSError, ValueError) as error:
                raise UserError(
                    f"features.model: {self.model} is no folder, and the hub did not give it ({_gist(error)}). {_FIX}"
                ) from error
        for name in _FILES:
            if not (folder / name).is_file():
                raise UserError(f"features.model: {self.model} has no {name}. {_FIX}")
        return folder

    def _transform(self, folder: Path) -> Transform:
        expected, dtype = self._expected(folder), getattr(torch, self.precision)
        network, has_pooler = self._load(folder)
        network.to(dtype, memory_format=torch.channels_last)
        options = dict.fromkeys(
            {"interpolate_pos_encoding"} & inspect.signature(network.forward).parameters.keys(), True
        )

        def transform(pixels: Tensor) -> Tensor:
            resized = functional.interpolate(
                pixels, self.size, mode="bicubic", antialias=self.size < max(pixels.shape[2:])
            )
            inputs = expected.encode(resized).to(dtype, memory_format=torch.channels_last)
            output = network(pixel_values=inputs, **options)
            rows = (output.pooler_output if has_pooler else output.last_hidden_state[:, 0]).flatten(1).float()
            return functional.layer_norm(rows, rows.shape[1:])

        try:
            with torch.no_grad():
                usable = bool(transform(torch.ones(1, 3, 1, 1)).isfinite().all())
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise UserError(
                f"features.model: {self.model} gives no pooled output for RGB images of features.size={self.size} "
                f"({_gist(error)}). Try the size that it was trained at, or another model."
            ) from error
        if not usable:
            raise UserError(f"features.model: the output of {self.model} is not finite. Choose another model.")
        return transform

    def _expected(self, folder: Path) -> Space:
        """The scaling that the model was trained with. It also spreads a gray image over three channels."""
        try:
            settings = json.loads((folder / _PREPROCESSOR).read_text("utf-8"))
            scaled = settings.get("do_normalize", True)
            mean, std = (settings["image_mean"], settings["image_std"]) if scaled else ([0.0] * 3, [1.0] * 3)
            return Space((3, self.size, self.size), 0, is_image=True, mean=tuple(mean), std=tuple(std))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"features.model: {_PREPROCESSOR} of {self.model} gives no image_mean and image_std. {_FIX}"
            ) from error

    def _load(self, folder: Path) -> tuple[Any, bool]:
        """The network, and whether its pooler is usable. A ViT classifier has none, and reads its first token."""
        from safetensors import SafetensorError
        from transformers import AutoModel

        try:
            network, report = AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
            raise UserError(f"features.model: cannot load {self.model} ({_gist(error)}). {_FIX}") from error
        # The library fills missing weights at random, which would pass for features.
        if lacking := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            raise UserError(f"features.model: {_WEIGHTS} of {self.model} lacks {lacking[0]}. {_FIX}")
        return network.eval(), not report["missing_keys"]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
