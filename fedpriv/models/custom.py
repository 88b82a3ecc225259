"""A model of the user's own."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from fedpriv.errors import UserError
from fedpriv.models.supplied import Supplied
from fedpriv.space import Space


@dataclass(frozen=True)
class Custom(Supplied):
    """A module, which is copied, or a class or function that makes one and may ask for the data's sizes by name.

    It is tried out and kept on the CPU, wherever it was made. A run copies it to its device.
    """

    key: ClassVar[str] = "model"

    def build(self, space: Space) -> nn.Module:
        if self.source is None:
            raise UserError("model._target_: model=custom needs it. Add model._target_=module.Class.")
        if isinstance(given := self.source, nn.Module):
            return self.attempt("when it is copied", lambda: copy.deepcopy(given).cpu())
        keywords = self._sizes(space) | self.keywords()
        for name, each in self.parameters.items():
            is_required = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
            if is_required and name not in keywords:
                raise UserError(f"model.{name}: {self.name} needs it. Add model.{name}=...")
        model = self.attempt("when it is made", lambda: self.source(**keywords))
        if not isinstance(model, nn.Module):
            raise UserError(f"model: {self.name} gives a {type(model).__name__}. It must give a torch.nn.Module.")
        return self.attempt("when it is moved to the CPU", model.cpu)

    def _sizes(self, space: Space) -> dict[str, Any]:
        plain = {
            "space": space,
            **dict.fromkeys(("num_classes", "n_classes"), space.outputs),
            **dict.fromkeys(("in_channels", "in_chans"), space.shape[0]),
            **dict.fromkeys(("vocab_size",) if space.vocabulary else (), space.vocabulary),
            "in_features": space.features,
            "input_shape": space.shape,
        }
        # These could name a hidden width too, so they never replace a default.
        vague = {
            **dict.fromkeys(("classes", "outputs", "out_features", "output_dim", "output_size"), space.outputs),
            **dict.fromkeys(("features", "input_dim", "input_size"), space.features),
            **dict.fromkeys(("vocabulary",) if space.vocabulary else (), space.vocabulary),
        }
        return {
            name: (plain | vague)[name]
            for name, each in self.parameters.items()
            if name in plain or (name in vague and each.default is each.empty)
        }
