# As iid, but only a share of one class is dealt, to see what a rare class loses.
_target_: fedpriv.data.RareClass
