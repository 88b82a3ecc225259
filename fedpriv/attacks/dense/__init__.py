"""The parts of `readout`, `trap_weights` and `imprint`, which all read records out of the first dense layer.

where records enter     passage, statistics
weights that trap them  crafting, head
the layer's gradient    rows, filling
exact records           isolation, projection, bins, sparsity
estimates of the rest   unmixing, posterior
"""
