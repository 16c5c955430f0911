"""A mixture of Gaussians, fitted by expectation-maximisation (Dempster, Laird and Rubin, 1977).

The E step shares each row among the components, by how likely each is to have made it. The M step
sets each component's proportion, mean and covariance to those of its shares of the rows. The fit
stops when a step raises the mean log-likelihood by no more than `tolerance`.
"""

import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import Info, Status
from jaxbasics.core.settings import static
from jaxbasics.core.sized import Sized
from jaxbasics.models.kmeans import KMeans, Start
from jaxbasics.numerics.arrays import Rows, as_float, centre, divide, matmul, weighted_mean

Table = Float[Array, "rows features"]
Vector = Float[Array, " features"]

CHOLESKY_MARGIN = 20  # roundings added to each variance, or the factorisation could fail


class Components(NamedTuple):
    proportions: Float[Array, " k"]
    means: Float[Array, "k features"]
    covariances: Float[Array, "k features *features"]  # only the variances, if diagonal


class Progress(NamedTuple):
    params: Components
    likelihood: Float[Array, ""]
    gain: Float[Array, ""]
    steps: Int[Array, ""]


class GaussianMixture(Sized):
    """Maximise the mean log of p(x) = Σ proportionⱼ · Normal(x; meanⱼ, covarianceⱼ), locally.

    It starts from `KMeans(k)`. A fit is degenerate if a component has collapsed on a few rows.

    Args:
        k: The number of components.
        covariance: "full" for a matrix in each component, or "diagonal" for variances alone.
        floor: To keep the density finite, each variance is raised by this share of its column's
            variance within the starting clusters.
        max_steps: The most steps of expectation-maximisation.
        tolerance: The fit has converged when a step gains less mean log-likelihood than this.

    The fitted model has `proportions`, `means`, `covariances` and `labels`. For new rows it has
    `log_density`, `predict` and `predict_proba`.

    >>> import jaxbasics as jb
    >>> jb.fit(GaussianMixture(2), [0, 1, 2, 20, 21, 22]).means.round(2).tolist()
    [[1.0], [21.0]]
    """

    covariance: Literal["full", "diagonal"] = static("full", choices=("full", "diagonal"))
    floor: float = static(1e-6, above=0)
    max_steps: int = static(1000, at_least=1)
    tolerance: float = static(1e-5, at_least=0)

    task = "density"

    @jax.jit
    def apply(self, params: Components, x: Table) -> Float[Array, "rows k"]:
        """log(proportion · density) for each row and component."""
        x = as_float(x)

        def log_share(component: Components) -> Float[Array, " rows"]:
            proportion, mean, covariance = component
            if self.covariance == "full":
                factor = jnp.linalg.cholesky(covariance)
                identity = jnp.eye(len(mean), dtype=x.dtype)
                inverse = jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
                z = matmul(x - mean[None], inverse.T)
                scales = jnp.diag(factor)
            else:
                scales = jnp.sqrt(covariance)
                z = (x - mean[None]) / scales[None]
            height = jnp.log(proportion) - jnp.log(math.sqrt(2 * math.pi) * scales).sum()
            return height - (z**2).sum(1) / 2

        return jax.lax.map(log_share, params).T

    def _prepare(self, rows: Rows, key: PRNGKeyArray) -> Start:
        return KMeans(k=self.k)._prepare(rows, key)

    def _finish(self, shared: Start, k: Int[ArrayLike, ""], rows: Rows) -> tuple[Components, Info]:
        # A huge value in a row of zero weight could overflow, and zero times infinity is NaN.
        x = jnp.where(rows.weight[:, None] > 0, rows.x, rows.x[rows.weight.argmax()][None])
        weight = rows.weight / rows.weight.sum()
        start, seeded = KMeans(k=self.k)._finish(shared, k, rows)
        labels = KMeans(k=self.k).apply(start, x).argmax(1)
        floor = self.floor * _spread(x, start.centres[labels], weight)

        def maximise(share: Float[Array, "rows k"], means: Array) -> Components:
            mass = share.T * weight[None]

            def estimate(component: tuple[Array, Array]) -> Components:
                own_mass, old_mean = component
                return self._estimate(x, own_mass, old_mean, floor)

            return jax.lax.map(estimate, (mass, means))

        def step(state: Progress) -> Progress:
            shares = self.apply(state.params, x)
            likelihood = matmul(weight, jax.nn.logsumexp(shares, axis=1))
            params = maximise(jax.nn.softmax(shares), state.params.means)
            return Progress(params, likelihood, likelihood - state.likelihood, state.steps + 1)

        params = maximise(jax.nn.one_hot(labels, self.k, dtype=x.dtype), start.centres)
        unknown = jnp.array(jnp.inf, x.dtype)
        end = jax.lax.while_loop(
            lambda state: (state.gain > self.tolerance) & (state.steps < self.max_steps),
            step,
            Progress(params, likelihood=-unknown, gain=unknown, steps=jnp.int32(0)),
        )
        degenerate = (seeded.status == Status.DEGENERATE) | self._collapsed(end.params, floor, rows)
        status = jnp.where(degenerate, Status.DEGENERATE, Status.CONVERGED)
        status = jnp.where(end.gain > self.tolerance, Status.STEP_LIMIT, status)
        return end.params, Info(status.astype(jnp.int32), end.steps)

    def _collapsed(self, params: Components, floor: Vector, rows: Rows) -> Bool[Array, ""]:
        """Whether a component sits on one point, or on too few rows to span the features.

        The floor then sets its height, and its rows become the likeliest, however far out.
        """
        full = self.covariance == "full"
        variances = jax.vmap(jnp.diag)(params.covariances) if full else params.covariances
        on_a_point = (variances < 2 * floor[None]).all(1)
        count = jnp.where(rows.weight > 0, jnp.maximum(rows.weight, 1), 0).sum()
        # A full covariance needs more rows than features. The half allows for rounding.
        too_few = full & (params.proportions * count < len(floor) + 0.5)
        return ((on_a_point | too_few) & (params.proportions > 0)).any()

    def _estimate(
        self, x: Table, mass: Float[Array, " rows"], near: Vector, floor: Vector
    ) -> Components:
        """One component from its share of each row. With no share, it gets a proportion of zero.

        The mean is found as an offset from `near`, which keeps its digits far from the origin.
        """
        weight = divide(mass, mass.sum())
        mean = near + matmul(weight, x - near[None])
        offsets = x - mean[None]
        if self.covariance == "diagonal":
            return Components(mass.sum(), mean, matmul(weight, offsets**2) + floor)
        covariance = matmul(offsets.T * weight[None], offsets)
        rounding = CHOLESKY_MARGIN * jnp.finfo(x.dtype).eps * jnp.diag(covariance)
        return Components(mass.sum(), mean, covariance + jnp.diag(floor + rounding))

    def _facts(self, params: Components, train: Rows) -> dict[str, Array]:
        shares = self.apply(params, train.x)
        return {
            "labels": shares.argmax(1),
            "training_log_density": jax.nn.logsumexp(shares, axis=1),
            "training_weight": train.weight,
        }

    def _advice(self, status: Status) -> str:
        return {
            Status.DEGENERATE: "A component collapsed on a few rows, which then seem likeliest: "
            "they are outliers, or there are fewer distinct rows than the components need. "
            'Drop the outliers, lower k, or try covariance="diagonal".',
            Status.STEP_LIMIT: "Raise max_steps or tolerance.",
            Status.NOT_FINITE: "Scale the features, or raise floor.",
        }[status]


def _spread(x: Table, centres: Table, weight: Float[Array, " rows"]) -> Vector:
    """Each column's variance within clusters; failing that, over all rows; failing that, 1."""
    within = weighted_mean((x - centres) ** 2, weight)
    overall = weighted_mean(centre(x, weight)[0] ** 2, weight)
    return jnp.where(within > 0, within, jnp.where(overall > 0, overall, 1))
