# The clients are your own Flower ClientApp: algorithm.app is its folder, or module:attribute.
_target_: fedpriv.flower.guest.FlowerApp
