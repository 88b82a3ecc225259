# For DSSGD: each client picks and noises its uploads by the sparse vector technique.
_target_: fedpriv.privacy.sparse_vector.SparseVector
