# Shokri and Shmatikov's tanh network for MNIST.
_target_: fedpriv.models.DssgdCnn
