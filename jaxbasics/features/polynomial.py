"""Products of features, so that a linear model can fit curves."""

import functools
import itertools
import math
import operator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbasics.core.settings import static
from jaxbasics.features.step import Step
from jaxbasics.numerics.arrays import as_float

MAX_TERMS = 20_000


class PolynomialFeatures(Step):
    """Every monomial from degree 1 up, in scikit-learn's order. The model adds the constant.

    Args:
        degree: the most factors in a product.

    >>> PolynomialFeatures(2).apply((), jnp.array([[2.0, 3.0]])).tolist()
    [[2.0, 3.0, 4.0, 6.0, 9.0]]
    """

    degree: int = static(2, kw_only=False, at_least=1, simpler="lower")

    def _learn(self, x: Float[Array, "rows features"], weight: Float[Array, " rows"]) -> tuple[()]:
        self._terms(x.shape[1])  # refuse too many at the fit, not at the first prediction
        return ()

    def apply(
        self, params: tuple[()], x: Float[Array, "rows features"]
    ) -> Float[Array, "rows terms"]:
        x = as_float(x)
        terms = self._terms(x.shape[1])
        # Pad the shorter products with a column of ones, so that all are one gather a factor.
        factors = np.array([term + (x.shape[1],) * (self.degree - len(term)) for term in terms])
        padded = jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)
        return functools.reduce(operator.mul, (padded[:, factor] for factor in factors.T))

    def _terms(self, features: int) -> list[tuple[int, ...]]:
        """Each output column, as the input columns that it multiplies."""
        count = math.comb(features + self.degree, self.degree) - 1
        if count > MAX_TERMS:
            raise ValueError(
                f"Degree {self.degree} on {features} features makes {count:,} terms, and the limit "
                f"is {MAX_TERMS:,}. Lower the degree, or put PCA first."
            )
        return [
            term
            for degree in range(1, self.degree + 1)
            for term in itertools.combinations_with_replacement(range(features), degree)
        ]
