"""Tools to study the gradients of any model.

Each takes a function, its parameters (any pytree of arrays), and then the function's other
arguments: `check(model.objective, params, x, y)`. They compute in float64 and return NumPy.
"""

from jaxbasics.gradients.checking import check
from jaxbasics.gradients.curvature import hessian, max_learning_rate
from jaxbasics.gradients.rows import influence, per_example
from jaxbasics.gradients.trajectory import descent_path

__all__ = ["check", "descent_path", "hessian", "influence", "max_learning_rate", "per_example"]
