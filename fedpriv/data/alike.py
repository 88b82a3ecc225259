"""Simulated users whose records are alike, as are the frames of a video or a patient's repeated scans."""

from dataclasses import dataclass, replace

import numpy as np

from fedpriv.data.mnist import Mnist5k
from fedpriv.data.prepare import HeldOut, check_size
from fedpriv.data.records import FIXED, Dataset, Records
from fedpriv.errors import UserError
from fedpriv.settings import Count

_JITTER = 0.1  # the standard deviation of a pixel's change, with pixels in 0 to 1


@dataclass(frozen=True, kw_only=True)
class AlikeDigits:
    """Each of `users` has `records` noisy copies of `originals` digits of its own. The test set is that of mnist5k."""

    users: Count = 200
    records: Count = 16
    originals: Count = 1
    validation: HeldOut = 0.0

    def load(self) -> Dataset:
        digits = Mnist5k(validation=self.validation).load()
        if self.originals > self.records:
            raise UserError(f"data.originals: a user has only {self.records} records. Lower it, or raise data.records.")
        if self.users * self.originals > len(digits.train):
            raise UserError(
                f"data.users: {self.users:,} users with {self.originals:,} digits each need more than the "
                f"{len(digits.train):,} that there are. Lower data.users or data.originals."
            )
        check_size("data=alike_digits", 4 * self.users * self.records * digits.space.features)
        user, nth = np.divmod(np.arange(self.users * self.records), self.records)
        copies = digits.train.take(user * self.originals + nth % self.originals)
        pixels = digits.space.decode(copies.x) + _JITTER * FIXED.child("copies").normal(*copies.x.shape)
        return replace(digits, train=Records(digits.space.encode(pixels.clamp(0, 1)), copies.y, user))
