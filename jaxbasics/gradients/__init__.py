"""Tools to study the gradients of any model.

Each takes a function, its parameters (any pytree of arrays), and then the function's other
arguments: `check(model.objective, params, x, y)`. They compute in float64 and return NumPy.

checking.py     `check`: is a gradient right? The next three files serve it
differences.py  one derivative by finite differences, with a bound on its error
noise.py        how much rounding blurs a function's values
verdict.py      the result of a check, and its wording
curvature.py    `hessian` and `max_learning_rate`
rows.py         `per_example` gradients, and each row's `influence`
trajectory.py   `descent_path`, and its plot
flat.py         what all share: a function of a pytree, seen as a function of one vector
"""

from jaxbasics.gradients.checking import check
from jaxbasics.gradients.curvature import hessian, max_learning_rate
from jaxbasics.gradients.rows import influence, per_example
from jaxbasics.gradients.trajectory import descent_path

__all__ = ["check", "descent_path", "hessian", "influence", "max_learning_rate", "per_example"]
