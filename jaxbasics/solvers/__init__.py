"""Optimisers. They know no model, only functions and arrays.

The solvers of the linear models work on a batch of fits at once: every array has a leading axis
`fits`, and every decision is a mask along it.

- `driver.py` runs such a solver either as a JAX program or as a Python loop.
- `newton.py` minimises a smooth cost plus an L1 penalty. Each step solves a `quadratic.py`, if need
  be by `conjugate_gradients.py`, or by `low_rank.py` where features outnumber rows.
- `active_set.py` solves that step under `bounds.py` or `groups.py`, and `proximal_gradient.py`
  under a penalty of the user's.
- `lbfgs.py` needs only gradients, and is what makes a long sweep quick.
- `interior_point.py` and `multipliers.py` minimise losses that have a kink, and
  `working_sets.py` makes such a problem smaller first.
- `least_squares.py` solves ridge regression by QR and the SVD.
- `implicit.py` differentiates an optimum without differentiating the solver.

The other files train by optax's optimisers, one fit at a time.

- `descent.py` is full-batch gradient descent. Read this first.
- `minibatch.py` is stochastic descent, over the minibatches that `batches.py` makes.
- `only_if.py` lets a batch of such fits skip a step that none of them needs.
- `optimiser.py` is the step that both take, and `schedules.py` fits a schedule to a fold's length.

`auto.py` holds the settings of the default solver, which `linear/plan.py` chooses.
"""
