# The output of a frozen pretrained network; features.model is a hub name or a folder. Cached on disk.
_target_: fedpriv.features.Backbone
