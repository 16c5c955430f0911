"""The linear models under the verbs: compiled passes over the rows, and a loop on the host.

XLA takes about as long to compile a kernel on a hundred numbers as on a million, so the verbs
compile only what touches the rows, and run the solvers of `jaxbasics.linear` from Python.

The table:
- `layout.py` sorts the rows by fold and cuts them into tiles. `sparse.py` is a sparse tile, whose
  dense columns and categories `sparsity.py` finds. `resident.py` makes the tiles of an array that
  is already on a device.
- `table.py` keeps the tiles on the device, and runs a pass: **`vmap` over the fits is there.**
  `calls.py` divides a pass among threads.
- `columns.py` lets each fold standardise the one shared table in its own way.
- `design.py` puts those together for a group of folds, and `passes.py` offers it to the solvers.
- `ahead.py` compiles a plan's passes side by side.
- `resources.py` has every size that depends on the device or the memory.

The solvers, among which `solve.py` follows `linear/plan.py`, for the fits in `requests.py`:
- `path.py` and `whitening.py`: many L2 penalties under a smooth loss, by L-BFGS in float32.
- `many_classes.py`: the same for a softmax, one penalty at a time.
- `least_squares.py`: ridge and the lasso, from Gram matrices; and `qr.py`, where those lose digits.
- `exact.py`: Newton's method, in float64. Beside the plain Hessian it has three cheaper forms:
  `few_rows.py` for a wide table, `sparse_hessian.py` for a sparse one under L1, and `arrow.py` for
  a category with many levels.
- `kinked.py`: the hinge, the pinball loss and a narrow Huber loss, on working sets.

What follows from a fit: `scores.py`, `hypergradient.py` and `inference.py`.
`leave_one_out.py` predicts each row without it, by `inverse_hessians.py` and `leverage.py`.
"""
