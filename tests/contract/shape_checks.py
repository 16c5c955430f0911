"""A pytest plugin that holds every call in the pure packages to its arrays' annotations."""

from beartype import beartype
from jaxtyping import install_import_hook

PURE = (
    "losses",
    "metrics",
    "numerics",
    "core",
    "features",
    "models",
    "linear",
    "solvers",
    "additive",
)


def arrays_only(function):
    """The other annotations are mypy's to check: under a trace, a `float` is a tracer."""
    hints = function.__annotations__
    function.__annotations__ = {k: hint for k, hint in hints.items() if "jaxtyping" in repr(hint)}
    return beartype(function)


def pytest_configure():
    install_import_hook([f"jaxbasics.{name}" for name in PURE], f"{__name__}.arrays_only")
