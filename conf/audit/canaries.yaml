# Measure a lower bound on epsilon with canaries, and test the claim. The default of `fedpriv audit`.
_target_: fedpriv.experiment.audit.settings.Canaries
