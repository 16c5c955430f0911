"""The linear models under the verbs: compiled passes over the rows, and a loop on the host.

XLA takes about as long to compile a kernel on a hundred numbers as on a million, so the verbs
compile only what touches the rows, and run the solvers of `jaxbasics.linear` from Python.

To see `vmap` run the folds and the penalties, follow one gradient of a logistic sweep:

1. `solve` in solve.py hands the grid to a solver, here `follow_path` in path.py.
2. The solver lists folds × penalties as one axis of *fits*, and asks passes.py for their gradients.
3. `sum_over_tiles` in table.py applies `jax.vmap` over those fits, to one *tile* of rows at a time.
4. What it maps is `gradient` in linear/tiles.py, which is `jax.grad` of one fit's loss.

The table.

layout.py         sorts the rows by fold and makes their tiles; cut.py chooses the tiles' sizes
sparse.py         a sparse tile; sparsity.py finds its dense columns and categories
resident.py       the tiles of an array that is already on a device
columns.py        lets each fold standardise the one shared table in its own way
steps.py          any other step of a pipeline, which gives each fold a table of its own
design.py         a table with its folds' columns
resources.py      every size that depends on the device or the memory

The passes.

table.py          keeps the tiles on the device, and runs a pass; calls.py deals it to threads
passes.py         the passes as the solvers call them
pass_shapes.py    the shapes that they are compiled in; ahead.py compiles them early

The solvers.

requests.py       what a solver is asked for, and what it returns
solve.py          runs the methods that linear/plan.py has chosen
starts.py         the null model's theta, and extrapolation along a path
path.py           many L2 penalties under a smooth loss, by L-BFGS; whitening.py preconditions it
many_classes.py   the same for a softmax, one penalty at a time
least_squares.py  ridge and the lasso from Gram matrices; qr.py, where those lose digits
exact.py          Newton's method, in float64. Its Hessian has three cheaper forms: few_rows.py for
                  a wide table, sparse_hessian.py for a sparse one, arrow.py for a large category
kinked.py         the hinge, the pinball loss and a narrow Huber loss, on working sets

What follows from a fit.

scores.py         the held-out scores; hypergradient.py, their slopes in a penalty
inference.py      standard errors, by likelihood.py, sandwich.py and covariance.py
leave_one_out.py  each row's prediction without it, by inverse_hessians.py and leverage.py
"""
