"""Arrays to matplotlib figures.

Each function returns a new `Figure`, or draws on the `ax` that it is given. Nothing touches pyplot
or changes a global setting, and matplotlib is imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
