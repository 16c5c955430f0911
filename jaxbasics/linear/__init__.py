"""The linear models: a loss, a penalty, and the mathematics of fitting them.

The estimators. Each chooses a loss, and inherits the rest.

regression.py, logistic.py, families.py, svm.py
model.py          the shared settings, `objective` and the pure `solve`; read this first
params.py         the coefficients, and the logits that they give
loss.py           a loss with its derivatives
penalty.py        bounds, or a penalty other than L1; `prox_check.py` tests a user's own
shadowing.py      lets a subclass use the names `penalty`, `lower` and `upper` for itself
shortcuts.py      which models the verbs may hand to `jaxbasics.engine`

The sums over the rows. They are written for one fit, and `vmap` runs the folds and penalties.

tiles.py          the loss and its gradient, for one fit on one tile of rows
tile_hessians.py  the second derivatives, in the same form
passes.py         those functions for a batch of fits, as the solvers call them

The solving, which the pure `solve` and `jaxbasics.engine` share.

plan.py           the choice of solver, with every threshold
objective.py      the problem as Newton's method takes it; `optimum.py` solves it
kinked.py         the same for the hinge and the pinball loss
stopping.py       when a step is too small to matter
intercepts.py     the start, and classes that have no training row
separation.py     the test for a likelihood that has no maximum
row_space.py      the rotation of a table that has more features than rows

The pure `solve` alone.

traced.py         the whole fit as one JAX program
derivatives.py    the optimum's derivative, by the implicit function theorem
ridge.py          dense ridge regression in closed form
"""
