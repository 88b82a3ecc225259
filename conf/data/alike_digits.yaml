# Simulated users who each hold noisy copies of a few digits. Needs no network.
_target_: fedpriv.data.AlikeDigits
