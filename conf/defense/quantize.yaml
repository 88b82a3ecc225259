# Each client sends a few bits for each coordinate; defense.bits=1 leaves the sign. No guarantee.
_target_: fedpriv.behaviors.Quantize
