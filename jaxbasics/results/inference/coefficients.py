"""A linear model's coefficients by name, in the units of the columns that it was given.

The model is a polynomial in its last step's features, and each earlier step writes its outputs as
polynomials in its inputs. Substituting, step by step, leaves a polynomial in the user's columns.
A feature that is no polynomial, such as a spline's basis function, stays in it under its own name.
"""

from __future__ import annotations

import collections
import functools
import itertools
from typing import Any

import jax
import numpy as np

from jaxbasics.additive.modes import CONSTANT, Layout
from jaxbasics.additive.pairs import Pairs, PairsParams
from jaxbasics.core.estimator import Estimator, Params
from jaxbasics.data.tables._polars import pl
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.interactions import REACH, Interactions
from jaxbasics.features.pca import PCA
from jaxbasics.features.pipeline import fitted_steps, steps_of
from jaxbasics.features.polynomial import MAX_TERMS, PolynomialFeatures
from jaxbasics.features.scalers import Scaler
from jaxbasics.features.selection import chosen_columns
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.linear.model import Linear
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.storage.learned import Learned

Term = tuple[Any, ...]  # the columns (or names) that it multiplies, in order; () is the constant
Polynomial = dict[Term, Any]
INTERCEPT = "(intercept)"


def coefficient_table(fitted: Learned) -> pl.DataFrame:
    require_linear(fitted.model)
    *steps, (_, last) = fitted_steps(fitted.model, fitted.params)
    names = feature_names(fitted)
    polynomial: Polynomial = {(): np.atleast_1d(last.intercept).astype(float)}
    polynomial |= {(j,): c for j, c in enumerate(np.atleast_2d(last.coef).astype(float).T)}
    for (step, params), inputs in reversed(list(zip(steps, names, strict=False))):
        polynomial = _substitute(polynomial, _outputs(step, params, inputs, fitted.dtype))

    terms = sorted(polynomial, key=lambda term: (len(term), [*map(_order, term)]))
    return long_table(
        output_names(fitted),
        [_term_name(term, names[0]) for term in terms],
        np.array([polynomial[term] for term in terms]).T,
    )


def require_linear(model: Estimator) -> None:
    last = steps_of(model)[-1]
    if not isinstance(last, Linear):
        raise ValueError(
            f"{last!r} has no coefficients. The linear models, such as LinearRegression, do."
        )


def has_pairs(model: Estimator) -> bool:
    """Whether a step is `Pairs`, whose features' coefficients mean nothing one by one."""
    return any(isinstance(step, Pairs) for step in steps_of(model))


def feature_names(fitted: Learned) -> list[list[str]]:
    """For each step, the names of the columns that it takes."""
    given = [f"x{j}" for j in range(fitted.input_shape[0])]
    names = [fitted.schema.feature_names if fitted.schema else given]
    x = jax.ShapeDtypeStruct((1, *fitted.input_shape), fitted.dtype)
    for step, params in fitted_steps(fitted.model, fitted.params)[:-1]:
        with precision_scope(fitted.dtype):
            x = jax.eval_shape(step.apply, params, x)
        if isinstance(step, Scaler | Imputer):
            names.append(names[-1])
        elif isinstance(step, PolynomialFeatures):
            names.append([_term_name(term, names[-1]) for term in step._terms(len(names[-1]))])
        elif isinstance(step, Pairs):
            names.append(_pairs_names(step, params, names[-1]))
        elif isinstance(step, SplineFeatures | Interactions):
            names.append(names[-1] + _added_names(step, params, names[-1]))
        else:
            names.append([f"{type(step).__name__.lower()}{j}" for j in range(x.shape[1])])
    return names


def output_names(fitted: Learned) -> dict[str, list[Any]]:
    """What tells the rows of `coef` apart, if it has several."""
    if fitted.coef.ndim == 1:
        return {}
    if fitted.classes is None:
        return {"target": list(range(len(fitted.coef)))}
    return {"class": fitted.classes.tolist()}


def prefixed(fitted: Learned, names: list[str]) -> list[str]:
    """The names once for each row of `coef`, each saying whose it is."""
    for kind, outputs in output_names(fitted).items():
        names = [f"{kind} {output}: {name}" for output in outputs for name in names]
    return names


def long_table(outputs: dict[str, list[Any]], features: list[str], coef: Any) -> pl.DataFrame:
    """One row for each output and feature. No name of the user's becomes a column's name."""
    return pl.DataFrame(
        {name: [v for v in values for _ in features] for name, values in outputs.items()}
        | {"feature": features * len(coef), "coefficient": np.ravel(coef)}
    )


def _added_names(step: Estimator, params: Params, names: list[str]) -> list[str]:
    """Of the features that a step puts after its inputs."""
    if isinstance(step, SplineFeatures):
        # A column's nonlinear basis functions are known to users as "age bend 1" and so on.
        curved = [names[j] for j in chosen_columns(step.columns, len(names))]
        basis_size = params.bends.shape[-1]
        return [f"{name} bend {n}" for name in curved for n in range(1, basis_size + 1)]
    pairs = itertools.combinations(params.column, 2)
    return [f"{names[i]} × {names[j]} (standardised)" for i, j in pairs]


def _mode_sources(layout: Layout) -> list[tuple[int, str]]:
    """For each mode after the constant: its input feature, and what shape of it the mode is."""
    waves = [f" wave {turns}" for turns in range(1, layout.waves + 1)]
    of_numbers = [
        (j, shape) for j in layout.numbers.tolist() for shape in ("", " is blank", *waves)
    ]
    return of_numbers + [(j, "") for j in layout.dummies.tolist()]


def _pairs_names(step: Pairs, params: PairsParams, names: list[str]) -> list[str]:
    modes = ["", *(names[j] + shape for j, shape in _mode_sources(step._layout(len(names))))]
    return [
        modes[first] if second == CONSTANT else f"{modes[first]} × {modes[second]} (centred)"
        for first, second in zip(params.first, params.second, strict=True)
    ]


def _pairs_outputs(step: Pairs, params: PairsParams, names: list[str]) -> list[Polynomial]:
    """Lines and dummies are in their columns' units, within the range of the training rows."""
    layout, basis = step._layout(len(names)), params.basis
    sources = dict(enumerate(_mode_sources(layout), CONSTANT + 1))
    origin = basis.mean.astype(float)
    origin[layout.is_line] += basis.knots[:, 0]

    outputs: list[Polynomial] = []
    each = zip(
        params.first, params.second, params.scale, _pairs_names(step, params, names), strict=True
    )
    for first, second, scale, name in each:
        if not scale:
            outputs.append({})
        elif second == CONSTANT and not sources[int(first)][1]:
            slope = scale * basis.scale[first]
            outputs.append({(sources[int(first)][0],): slope, (): -slope * origin[first]})
        else:
            outputs.append({(name,): scale})
    return outputs


def _outputs(
    step: Estimator, params: Params, names: list[str], dtype: np.dtype
) -> list[Polynomial]:
    """Each of a step's outputs as a polynomial in its inputs."""
    width = len(names)
    if isinstance(step, Pairs):
        return _pairs_outputs(step, params, names)
    if isinstance(step, SplineFeatures | Interactions):
        lines: list[Polynomial] = [{(j,): 1.0} for j in range(width)]
        unit = REACH**-2 if isinstance(step, Interactions) else 1.0
        added: list[Polynomial] = [{(name,): unit} for name in _added_names(step, params, names)]
        if isinstance(step, Interactions):
            return lines + added
        chosen = chosen_columns(step.columns, width).tolist()
        for j, offset, scale in zip(chosen, params.offset, params.scale, strict=True):
            lines[j] = {(j,): 1 / scale, (): -offset / scale}
        # A column with too few values for a curve has basis functions that are zero.
        used = params.bends.any(1).ravel()
        basis = [term if is_used else {} for term, is_used in zip(added, used, strict=True)]
        return lines + basis
    if isinstance(step, Scaler):
        pairs = zip(params.offset.tolist(), params.scale.tolist(), strict=True)
        return [{(j,): 1 / scale, (): -offset / scale} for j, (offset, scale) in enumerate(pairs)]
    if isinstance(step, Imputer):
        return [{(j,): observed} for j, observed in enumerate(params.observed.tolist())]
    if isinstance(step, PolynomialFeatures):
        return [{term: 1.0} for term in step._terms(width)]
    if isinstance(step, PCA):
        with precision_scope(dtype):
            project = functools.partial(step.apply, jax.device_put(params))
            origin: Any = np.zeros((1, width), dtype)
            constants, slopes = jax.device_get((project(origin), jax.jacrev(project)(origin)))
        return [
            {(): constant} | {(j,): slope for j, slope in enumerate(row)}
            for constant, row in zip(constants[0].tolist(), slopes[0, :, 0].tolist(), strict=True)
        ]
    raise ValueError(
        f"The coefficients cannot be traced back through {step!r} to the columns. "
        "fitted.coef holds those of the features that it makes."
    )


def _substitute(polynomial: Polynomial, variables: list[Polynomial]) -> Polynomial:
    """Expand a polynomial, with its variable j replaced by the polynomial `variables[j]`."""
    total: Polynomial = collections.defaultdict(float)
    one: Polynomial = {(): 1.0}
    for term, coefficient in polynomial.items():
        factors = ({(j,): 1.0} if isinstance(j, str) else variables[j] for j in term)
        product = functools.reduce(_multiply, factors, one)
        for inner, factor in product.items():
            total[inner] = total[inner] + factor * coefficient
    return total


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) > 1 and len(left) * len(right) > MAX_TERMS:
        raise ValueError(
            "In the columns' own units this model has too many terms to list. "
            "fitted.coef holds the coefficients of the last step's features."
        )
    product: Polynomial = collections.defaultdict(float)
    for first, a in left.items():
        for second, b in right.items():
            product[tuple(sorted(first + second, key=_order))] += a * b
    return product


def _order(factor: int | str) -> tuple[bool, int | str]:
    return isinstance(factor, str), factor


def _term_name(term: Term, names: list[str]) -> str:
    powers = [
        (j if isinstance(j, str) else names[j], n) for j, n in collections.Counter(term).items()
    ]
    factors = [f"{name}^{power}" if power > 1 else name for name, power in powers]
    return " × ".join(factors) or INTERCEPT
