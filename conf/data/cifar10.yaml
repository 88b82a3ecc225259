# CIFAR-10, from the published files in data.path or downloaded once.
_target_: fedpriv.data.Cifar10
