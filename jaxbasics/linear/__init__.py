"""The linear models: a loss, a penalty, and the mathematics of fitting them.

The estimators are in `regression.py`, `logistic.py`, `families.py` and `svm.py`. Each chooses a
`loss.py`, and inherits the rest from `model.py`.

Everything that touches the rows is in `tiles.py`, as functions of one fit on one tile, and
`passes.py` runs those for a batch of fits. `plan.py` chooses the solver. `objective.py` poses the
problem for Newton's method, `optimum.py` solves it and judges the outcome (with `stopping.py`,
`intercepts.py` and `separation.py`), and `kinked.py` does the same for losses with a kink.

All of that serves both `traced.py`, which is the pure `solve`, and `jaxbasics.engine`, which runs
the verbs. `ridge.py` is the pure `solve` of a dense ridge regression, in closed form.
"""
