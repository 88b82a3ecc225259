"""Layers of torch written out, so that their dropout is keyed and `torch.vmap` can batch them."""
