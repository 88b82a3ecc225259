# The next character of each speaker in the script or chat at data.path.
_target_: fedpriv.data.Text
