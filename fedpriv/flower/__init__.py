"""The Flower apps that every run goes through, and the runtimes that carry their messages.

Names load on first use, since some of Flower's processes import this package and need no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
