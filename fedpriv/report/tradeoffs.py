"""Accuracy against what is proven, and against what an attack got."""

import math
from collections.abc import Iterator, Sequence

from fedpriv.privacy.guarantee import epsilon_text
from fedpriv.report.arms import Arm, by_measure, fairly, grouped, quality_title, reference
from fedpriv.report.attack import Attack
from fedpriv.report.blocks import Chart, Section
from fedpriv.report.charts import Axis, Dots, Series, chart, row_chart
from fedpriv.report.cost import no_skill_level
from fedpriv.report.guarantees import levels_of, shown
from fedpriv.report.kinds import strongest
from fedpriv.report.measures import Measure
from fedpriv.report.settings import TUNED, assignments, differing

_ALONG_A_CURVE = ("privacy.epsilon", "privacy.noise_multiplier", *TUNED)
_LEAST_RANGE = 0.1
_BARS = " Bars run from the worst repeat to the best."


def section(arms: Sequence[Arm]) -> Section | None:
    arms = fairly(arms)
    panels = by_measure(arm for arm in arms if math.isfinite(arm.quality)).items()
    charts = [
        each for panel in panels if len(panel[1]) > 1 for draw in (_by_epsilon, _by_attack) for each in draw(*panel)
    ]
    return Section(f"Privacy against {quality_title(arms)}", "", charts) if charts else None


def _spread(arms: Sequence[Arm]) -> tuple[list[float], list[float]]:
    return [min(arm.qualities) for arm in arms], [max(arm.qualities) for arm in arms]


def _by_epsilon(measure: Measure, arms: Sequence[Arm]) -> Iterator[Chart]:
    """Where epsilon does not vary it is no axis, and stands beside each arm's name."""
    title, axis = f"{measure.title} against epsilon", Axis(measure.name, measure.scale)
    bars = _BARS if any(len(arm.runs) > 1 for arm in arms) else " Each is a single run, so its spread is not known."
    epsilons = {arm: shown(arm.privacy.epsilon) for arm in arms if arm.privacy.epsilon}
    if len(set(levels_of(list(epsilons)).values())) > 1:
        series = list(_curves(epsilons))
        other, *more = {reference(arm, arms) for arm in epsilons}
        levels = {f"{other.name} (no DP)": other.quality} if other and not more else {}
        caption = f"Higher and further left is better. Each point is an arm.{bars}"
        caption += " The same ε promises different things under different placements and units." * (len(series) > 1)
        yield chart(title, caption, Axis("epsilon", "log"), axis, series, levels={**levels, **no_skill_level(arms)})
    elif epsilons:
        rows = [f"{arm.name}: {_promise(arm)}" for arm in arms]
        dots = Dots(measure.name, [arm.quality for arm in arms], _spread(arms))
        caption = f"Further right is better. Each row is an arm, with its ε.{bars}"
        yield row_chart(title, caption, axis, rows, [dots], no_skill_level(arms))


def _promise(arm: Arm) -> str:
    if arm.privacy.epsilon is None:
        return "no guarantee"
    return f"ε = {epsilon_text(arm.privacy.epsilon)}" + ", none against the server" * (
        arm.privacy.against.server is None
    )


def _curves(epsilons: dict[Arm, float]) -> Iterator[Series]:
    """A line joins arms that differ in nothing but epsilon and what is tuned for it."""
    for protection, some in grouped(sorted(epsilons, key=epsilons.__getitem__), lambda arm: arm.protection).items():
        keys = [key for key in differing([arm.settings for arm in some]) if not key.endswith(_ALONG_A_CURVE)]
        labels = {arm: ", ".join([protection, *assignments(arm.settings, keys)]) for arm in some}
        for label, family in grouped(some, labels.__getitem__).items():
            x, y = [epsilons[arm] for arm in family], [arm.quality for arm in family]
            yield Series(label, x, y, _spread(family), joined=len(set(x)) == len(x) > 1)


def _by_attack(measure: Measure, arms: Sequence[Arm]) -> Iterator[Chart]:
    """A panel for each question that a party put to several arms."""
    judged = [attack for arm in arms for attack in strongest(arm) if attack.runs and attack.main]
    for (question, party, main), some in grouped(judged, lambda each: (each.question, each.party, each.main)).items():
        if len(some) < 2:
            continue
        # A few exact copies among poor guesses are a leak that the main metric would show as a failure.
        telling = (key for key in some[0].GAINS if all(each.has(key) and _shows(each, key) for each in some))
        metric = next(telling, main)
        series = [_point(attack, metric) for attack in some]
        caption = (
            f"The best attack on {question}, by {party}. Higher means that more leaked, and bars are 95% intervals. "
            "A point near the dashed line shows only that this attack failed."
        )
        axes = (
            Axis(measure.name, measure.scale, _not_too_close([each.arm.quality for each in some])),
            some[0].GAINS[metric],
        )
        yield chart(
            f"Attack success against {measure.name}", caption, *axes, series, levels={"no better than guessing": 0}
        )


def _not_too_close(qualities: Sequence[float]) -> tuple[float, float] | None:
    """Limits that keep a tiny difference from filling the axis."""
    low, high = min(qualities), max(qualities)
    top = min((low + high + _LEAST_RANGE) / 2, 1.005)
    return (top - _LEAST_RANGE, top) if high - low < 0.8 * _LEAST_RANGE else None


def _shows(attack: Attack, metric: str) -> bool:
    return not attack.wins or attack.gain(metric) > 0


def _point(attack: Attack, metric: str) -> Series:
    low, high = (end - attack.chance(metric) for end in attack.ends(metric))
    label = f"{attack.arm.name}: {attack.title}"
    return Series(label, [attack.arm.quality], [attack.gain(metric)], ([low], [high]), joined=False)
