# Wavelet scattering of each image, with no training and no outside data. Cached on disk.
_target_: fedpriv.features.Scattering
