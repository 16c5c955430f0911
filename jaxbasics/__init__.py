"""Classical machine learning as pure JAX functions."""

import lazy_loader

# The exports are listed in __init__.pyi and load on first use, so `--help` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
