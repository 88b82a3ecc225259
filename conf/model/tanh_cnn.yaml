# Six convolutions with tanh, Tramer and Boneh's network for DP training on CIFAR-10.
_target_: fedpriv.models.TanhCnn
