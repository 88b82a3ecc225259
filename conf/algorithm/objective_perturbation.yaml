# Each client solves its regularized linear model, with the noise in the objective.
_target_: fedpriv.federation.convex.ObjectivePerturbation
