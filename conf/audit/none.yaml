# The claimed epsilon is not measured. The default of `fedpriv run`.
_target_: null
