"""Classical machine learning as pure JAX functions.

>>> import jaxbasics as jb
>>> jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression(l2=10))
Pipeline(StandardScaler(), LogisticRegression(l2=10.0))

Such a model holds only settings. `jb.fit(model, X, y)` fits it, `jb.sweep(model, grid, X, y)`
cross-validates a grid of its settings, and `jb.auto(X, y)` chooses a model for you. Its own `solve`
and `apply`, and `jb.cv_scores`, are pure functions, to which `jit`, `vmap` and `grad` apply.

`__init__.pyi` lists every export, with the file that it comes from.
"""

import lazy_loader

__version__ = "0.2.0"  # pyproject.toml and `jaxbasics --version` read it from here

# The exports are listed in __init__.pyi and load on first use, so `--help` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
