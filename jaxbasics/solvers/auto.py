"""The default solver's settings."""

from jaxbasics.core.settings import Settings, static


class AutoSolver(Settings):
    """Find a linear model's optimum by the fastest method that suits its objective.

    Args:
        max_steps: the limit of the iterative methods. None gives each its own generous limit.

    >>> import jaxbasics as jb
    >>> jb.LogisticRegression(solver=jb.AutoSolver(max_steps=50)).solver
    AutoSolver(max_steps=50)
    """

    max_steps: int | None = static(None, at_least=1)
