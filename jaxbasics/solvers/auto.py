"""The default solver's settings."""

from jaxbasics.core.settings import Settings, static


class AutoSolver(Settings):
    """Find the optimum by the fastest method that suits the objective.

    `max_steps` limits the iterative methods; None gives each its own generous limit.
    """

    max_steps: int | None = static(None, at_least=1)
