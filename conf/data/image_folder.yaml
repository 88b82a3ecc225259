# Your own images, in a folder for each class under data.path.
_target_: fedpriv.data.ImageFolder
