"""What the command line says of audits."""

from collections.abc import Iterator, Sequence

from fedpriv.privacy.guarantee import epsilon_text
from fedpriv.report.arms import Arm
from fedpriv.report.audit import audits_of, lower_text, verdict, weaknesses

HEADER = ("audit", "against", "claimed ε", "ε at least", "ε if Gaussian", "trials", "the claim is")


def rows(arms: Sequence[Arm]) -> Iterator[tuple[str, ...]]:
    for _, label, audit in audits_of(arms):
        gaussian = f"{lower_text(audit.epsilon_gaussian)} ({'bound' if audit.gaussian_is_bound else 'estimate'})"
        figures = epsilon_text(audit.epsilon_claimed), lower_text(audit.epsilon_lower), gaussian, f"{audit.trials:,}"
        yield label, audit.adversary, *figures, verdict(audit)[0]


def notes(arms: Sequence[Arm]) -> Iterator[str]:
    for _, label, audit in audits_of(arms):
        if audit.rejected:
            claim = epsilon_text(audit.epsilon_claimed)
            yield f"{label}: THE AUDIT REJECTS ε = {claim}. The canaries show more than it allows, at 95% confidence."
        else:
            yield from (f"{label}: {weakness}." for weakness in weaknesses(audit))
