# Distributed selective SGD: clients take turns, and upload a fraction of their changes.
_target_: fedpriv.federation.dssgd.Dssgd
