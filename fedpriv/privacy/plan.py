"""One frozen object that owns sampling, clipping, noise and accounting, so that they cannot drift apart."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedpriv.engine.work import Group, Rule, Seat, Updates
from fedpriv.privacy.accounting import Claim
from fedpriv.privacy.adaptive import AdaptiveClip
from fedpriv.privacy.channel import Channel, clip_scales
from fedpriv.privacy.correlated import Toeplitz
from fedpriv.privacy.cover import is_thinned, what_holds
from fedpriv.privacy.discrete import DiscreteChannel
from fedpriv.privacy.events import GaussianEvent
from fedpriv.privacy.fixed_point import FixedPoint
from fedpriv.privacy.guarantee import Guarantee
from fedpriv.privacy.sampling import Sampler, poisson_batches, shuffled_batches
from fedpriv.privacy.selection import Selection
from fedpriv.privacy.workload import Floats, Ints, Ledger, Workload
from fedpriv.rng import Key


@dataclass(frozen=True, eq=False)
class Plan:
    """A client trains by `rule`, scales its update to `update_clip`, weights it, and sends it through `channel`.

    It holds no secret: every party, the adversary included, may know it.
    """

    work: Workload
    sampler: Sampler
    rule: Rule
    channel: Channel
    weights: Floats  # of each client's update in the sum
    update_clip: float | None = None
    fixed_denominator: float | None = None  # where the cohort's size is a secret
    claim: Claim | None = None
    adaptive: AdaptiveClip | None = None  # then `update_clip` is the first clip, and the channel's unit throughout
    toeplitz: Toeplitz | None = None  # correlates the server's noise over the rounds
    fixed_point: FixedPoint | None = None  # where real-valued messages go through a secure sum
    salt: str = ""  # the run's other settings; see `noise_key`

    def noise_key(self, key: Key) -> Key:
        """Runs that share a seed but not a mechanism get unrelated noise, or their difference would have none.

        Secret samples take it too: with the same ones, the runs' epsilons would not add up.
        """
        return key.child(self._mechanism)

    @cached_property
    def _mechanism(self) -> str:
        claim = self.claim and (self.claim.placement, self.claim.unit, self.claim.noise_multiplier, self.claim.clip)
        shares = (self.discrete,) if self.discrete else ()
        return repr((claim, self.work.clients, self.work.cohort, self.toeplitz, self.salt, *shares))

    @property
    def discrete(self) -> DiscreteChannel | None:
        """The channel, if it is that of distributed DP."""
        return self.channel if isinstance(self.channel, DiscreteChannel) else None

    @property
    def ring_bits(self) -> int | None:
        """The width of a message's integers. None if it is real-valued."""
        ring = self.discrete or self.fixed_point
        return ring.bits if ring else None

    def for_secure_sums(self) -> "Plan":
        """The plan whose messages are integers."""
        if self.ring_bits is not None:
            return self
        work, rule = self.work, self.rule
        # At user level the clip bounds every coordinate. Otherwise this is far beyond any update that trains.
        reach = self.update_clip or 2**12 * (1.0 if rule.record_clip is None else rule.record_clip * rule.lr)
        noise = self.client_noise_std(np.array([self.weights.argmax()])) * self.weights.max()
        most = work.clients if self.sampler.is_secret else work.most_together
        return replace(self, fixed_point=FixedPoint.fit(2 * reach * self.weights.max() + 64 * noise, most))

    def zero(self) -> Tensor:
        """The sum of no messages, as they travel."""
        return self.channel.zero() if self.fixed_point is None else self.channel.zero().long()

    def decode(self, total: Tensor) -> tuple[Tensor, int]:
        return self.channel.decode(total if self.fixed_point is None else self.fixed_point.decode(total))

    @property
    def first_cut(self) -> Selection | None:
        """The selection, where it must precede the clip, because the noise that hides it comes from others."""
        sharing, claim = self.work.sharing, self.claim
        return sharing.upload if sharing and claim and claim.placement != "local" else None

    @property
    def last_cut(self) -> Selection | None:
        """The selection, where it can follow all the noise, and so leave the message sparse."""
        return self.work.sharing.upload if self.work.sharing and not self.first_cut else None

    def waves(self, cohort: Ints, key: Key) -> list[Ints]:
        """The clients behind each release of a round."""
        if (sharing := self.work.sharing) is None:
            return [cohort]
        queue = key.generator().permutation(cohort) if sharing.shuffled else cohort
        return [np.sort(wave) for wave in np.array_split(queue, len(cohort) // sharing.wave)]

    def group(self, client: int, rows: Ints, key: Key, turn: Seat | None = None) -> Group:
        """One client's batches for one turn."""
        size, batch, steps = self.work.sizes.item(client), self.work.batches.item(client), self.work.steps.item(client)
        if self.rule.record_clip is None:
            return Group(shuffled_batches(rows, size, batch, steps, key), key, turn=turn)
        key = self.noise_key(key)
        return Group(poisson_batches(rows, batch / size, steps, key), key, batch, turn)

    def stretch(self, clip: float | None) -> float:
        """The factor that takes an update within this adapted clip to one within `update_clip`."""
        return self.update_clip / clip if clip and self.update_clip else 1.0

    def scales(self, updates: Updates, clients: Ints, clip: float | None = None) -> tuple[Tensor, Ints]:
        """The factor of each update in the sum, and the clients whose update is left out for not being finite."""
        weights = torch.from_numpy(self.weights[clients]).float()
        if self.rule.record_clip is not None:
            # Already bounded record by record. Dropping a whole update would let one record move the sum too far.
            return weights, clients[:0]
        norms = updates.norms().cpu()
        scales = clip_scales(norms, clip or self.update_clip) * self.stretch(clip)
        return weights * scales, clients[~norms.isfinite().numpy()]

    def denominator(self, clients: Ints) -> float:
        if self.work.sharing is not None:
            return 1.0
        return self.fixed_denominator or float(self.weights[clients].sum())

    def client_noise_std(self, clients: Ints, sources: Ints | None = None, withholders: int = 0) -> float:
        """On each coordinate of the weighted mean of these clients' messages.

        It comes from the `sources`, by default themselves, and from the rounding of so many senders that add no noise.
        """
        work, noisy = self.work, clients if sources is None else sources
        in_steps = (self.weights[noisy] * self.rule.lr * self.rule.noise / work.batches[noisy]) ** 2 * work.steps[noisy]
        rounding = self.discrete.rounding_variance(withholders) if self.discrete else 0.0
        variance = self.channel.client_variance(noisy) + in_steps.sum() + rounding
        return math.sqrt(variance) / float(self.weights[clients].sum())

    def epsilon(self, ledger: Ledger) -> float:
        """The one that holds. Infinite where there is no guarantee."""
        if self.claim is None or self._is_void(ledger):
            return math.inf
        if not (self.discrete and is_thinned(self.discrete, ledger)):
            return self.claim.epsilon(self.sampler.exposures(ledger))
        epsilon = self.guarantee(ledger).epsilon
        return math.inf if epsilon is None else epsilon

    def guarantee(self, ledger: Ledger) -> Guarantee:
        """What holds after all that the run's adversaries did."""
        if self.claim is None:
            return Guarantee()
        exposures = self.sampler.exposures(ledger)
        nominal = self.claim.guarantee(exposures)
        if self._is_void(ledger):
            void = replace(self.claim, clients=GaussianEvent(0), public=GaussianEvent(0))
            return replace(void.guarantee(exposures), nominal_epsilon=nominal.epsilon)
        return what_holds(nominal, self.claim, self.discrete, ledger) if self.discrete else nominal

    def _is_void(self, ledger: Ledger) -> bool:
        """A trusted server voids the claim by passing on what it knows: who attended, or updates before their noise."""
        is_trusted = self.claim is not None and self.claim.server is None
        return is_trusted and (ledger.acted_on_updates or (ledger.gave_up_a_round and self.sampler.is_secret))
