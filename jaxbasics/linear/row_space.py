"""With more features than rows, the optimum under one L2 penalty lies in the span of the rows.

Any part of the coefficients outside that span changes no training logit and only adds to the
penalty. A rotation keeps the penalty as it is, so the fit can be made in a basis of the span, where
it has only as many features as rows.
"""

from typing import Any

from jaxtyping import Float

from jaxbasics.solvers.driver import Driver


def row_space(driver: Driver, x: Float[Any, "rows features"]) -> Float[Any, "features rows"]:
    """An orthonormal basis, by columns. If the rows are dependent, some columns are zero."""
    xp = driver.xp
    eps = float(xp.finfo(x.dtype).eps)
    squares, turn = xp.linalg.eigh(x @ x.T)
    directions = x.T @ turn
    is_accurate = squares > eps**0.3 * squares[-1]
    basis = xp.where(is_accurate[None], directions / xp.sqrt(abs(squares))[None], 0)

    def by_svd() -> Any:
        """Slower, but it keeps the digits that squaring loses."""
        vectors, values, _ = xp.linalg.svd(x.T, full_matrices=False)
        return xp.where(values[None] > len(x) * eps * values[0], vectors, 0)[None]

    # Rows that are centred, or repeated, leave directions with no length. Those lose nothing.
    is_empty = xp.linalg.norm(directions, axis=0) <= len(x) * eps * xp.sqrt(squares[-1])
    lost_digits = ~(is_accurate | is_empty).all(keepdims=True)
    return driver.when(lost_digits, by_svd, basis[None])[0]
