# Your own torch module: add model._target_=module.Class, and its arguments as model.NAME.
_target_: fedpriv.models.Custom
