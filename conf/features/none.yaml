# The model gets the records as they are. The default.
_target_: fedpriv.features.NoFeatures
