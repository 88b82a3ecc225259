"""The `personal` keys: records that each client holds back, and the models that it could have for itself."""

from dataclasses import dataclass

import numpy as np

from fedpriv.data import Holdings
from fedpriv.data.prepare import HeldOut
from fedpriv.errors import UserError
from fedpriv.settings import Count, Positive


@dataclass(frozen=True, kw_only=True)
class Personal:
    """With `models`, a random `clients` of the clients each train alone, and fine-tune the released model."""

    hold_back: HeldOut = 0.0  # this share of each client's records is never trained on, and scores it
    models: bool = False
    clients: Count = 100
    batch_size: Count = 10
    local_epochs: Count = 20
    local_lr: Positive = 0.05
    tune_epochs: Count = 2
    tune_lr: Positive = 0.01

    def kept(self, dealt: Holdings) -> Holdings:
        """What the clients train on."""
        return self.split(dealt)[0] if self.hold_back else dealt

    def split(self, dealt: Holdings) -> tuple[Holdings, Holdings]:
        """The records that are kept, at least one a client, and those held back. A client's come in random order."""
        sizes = dealt.sizes
        held = np.minimum(np.floor(self.hold_back * sizes + 0.5).astype(np.int64), sizes - 1)
        if not held.any():
            raise UserError(
                f"personal.hold_back: {self.hold_back:g} of at most {sizes.max():,} records leaves no client one to "
                "train on and one to be scored on. Raise it, or use fewer clients."
            )
        is_held = np.arange(len(dealt.rows)) >= (dealt.offsets[1:] - held).repeat(sizes)
        return (
            Holdings(dealt.rows[~is_held], np.append(0, (sizes - held).cumsum())),
            Holdings(dealt.rows[is_held], np.append(0, held.cumsum())),
        )
