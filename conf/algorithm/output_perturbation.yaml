# Each client solves its regularized linear model, and the noise is added to the solution.
_target_: fedpriv.federation.convex.OutputPerturbation
