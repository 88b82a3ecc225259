"""Output and objective perturbation of softmax regression (Chaudhuri, Monteleoni and Sarwate 2011).

A turn minimizes a client's mean loss plus the squared distance from the global model over 2 x `lr`.
"""

from dataclasses import asdict, dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from fedpriv.engine import Engine
from fedpriv.engine.solver import CONDITION_LIMIT, Solver, radius
from fedpriv.errors import UserError
from fedpriv.federation.optimizer import ServerOptimizer
from fedpriv.models.loss import Loss, standard_loss
from fedpriv.privacy import Local, NoPrivacy, PrivacyChoice
from fedpriv.privacy.objective import InObjective
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints, Workload


@dataclass(frozen=True, kw_only=True)
class OutputPerturbation:
    """A client sends the way to its minimum. One record moves that as far as it would a clipped step at rate `lr`."""

    lr: Annotated[float, Field(ge=1e-9, le=1e12)] = 100.0  # one over the strength of the regularizer

    @property
    def average(self) -> float:
        return 0.0

    def workload(self, sizes: Ints, cohort: int, rounds: int, dimension: int) -> Workload:
        return Workload(sizes, sizes, np.ones_like(sizes), self.lr, cohort, rounds, dimension)

    def plan(self, privacy: PrivacyChoice, work: Workload) -> Plan:
        plan = privacy.plan(work)
        clip = plan.rule.record_clip
        if clip is not None and self.lr > (most := 2 * CONDITION_LIMIT / radius(clip) ** 2):
            raise UserError(
                f"algorithm.lr: at {self.lr:g} the regularizer is too weak for the solver to prove its tolerance in "
                f"good time. Keep it below {most:.2g}, or lower privacy.clip."
            )
        return plan

    def engine(self, model: nn.Module, example: Tensor, loss: Loss) -> Engine:
        layers = list(model) if type(model) is nn.Sequential else []
        is_linear = [type(layer) for layer in layers] == [nn.Flatten, nn.Linear]
        if not is_linear or [each.requires_grad for each in model.parameters()] != [True, True]:
            raise UserError("model: output and objective perturbation need a convex loss. Use model=linear.")
        if (classes := model(example).shape[1]) < 2:
            raise UserError(
                "algorithm: output and objective perturbation need two classes or more, since nothing bounds the "
                "gradient of a squared error. For regression use algorithm=fedsgd."
            )
        if loss is not standard_loss:
            raise UserError(
                "loss: output and objective perturbation are proven for the plain cross-entropy. "
                "Leave out loss and data.balance_classes."
            )
        return Solver(classes)

    @property
    def global_optimizer(self) -> ServerOptimizer:
        return ServerOptimizer(1.0)


@dataclass(frozen=True, kw_only=True)
class ObjectivePerturbation(OutputPerturbation):
    """A client adds a random linear term to its objective, so the loss's own curvature damps the noise."""

    def plan(self, privacy: PrivacyChoice, work: Workload) -> Plan:
        if isinstance(privacy, NoPrivacy):
            return super().plan(privacy, work)
        if type(privacy) is not Local or privacy.unit != "instance":
            raise UserError(
                "privacy: objective perturbation hides one record, by noise that each client adds for itself. Use "
                "privacy=local privacy.unit=instance (clients=1 is centralized), or algorithm=output_perturbation."
            )
        return super().plan(InObjective(**asdict(privacy)), work)
