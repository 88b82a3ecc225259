"""Data sets, and the ways to deal their training records to clients.

Names load on first use, since a run needs one reader at most.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
