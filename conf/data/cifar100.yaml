# CIFAR-100, from the published files in data.path or downloaded once.
_target_: fedpriv.data.Cifar100
