"""Hierarchical clustering, by the nearest-neighbour chain (see Müllner, 2011).

Start at any cluster, and step to its nearest neighbour, again and again, until two clusters are
each other's nearest. Merge those, and go on from the rest of the chain. This builds the same tree
as always merging the closest pair, in time that grows only with the square of the rows.

`_prepare` builds the whole tree, and `_finish` cuts it into k clusters.
"""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import Info, Status
from jaxbasics.core.settings import static
from jaxbasics.core.sized import Sized, first_rows
from jaxbasics.metrics import inertia
from jaxbasics.numerics.arrays import Rows, as_float, divide, safe_sqrt
from jaxbasics.numerics.distances import in_blocks, pairwise

Table = Float[Array, "rows features"]
Linkage = Float[Array, "merges 4"]
Vector = Float[Array, " rows"]

MAX_ROWS = 20_000  # their distances fill 3.2 GB in float64


class Tree(NamedTuple):
    linkage: Linkage  # as SciPy's: two clusters, the height at which they merge, and their rows
    labels: Int[Array, " rows"]
    rows: Table
    weight: Vector


class Forest(NamedTuple):
    """The clusters so far. Each lives in the slot of one of its rows."""

    gaps: Float[Array, "rows rows"]
    mass: Vector  # zero in a slot that is out of use
    height: Vector  # the gap at which this slot last merged
    chain: Int[Array, " rows"]  # each cluster's nearest is the next
    length: Int[Array, ""]  # of the chain
    into: Int[Array, " rows"]  # the slot that this one was merged into
    when: Int[Array, " rows"]  # the number of that merge
    pending: tuple[Int[Array, ""], Vector]  # the newest cluster's slot and gaps, not yet written


class Chain(NamedTuple):
    slots: Int[Array, " rows"]
    length: Int[Array, ""]
    ends_in_pair: Bool[Array, ""]  # whether the last two clusters are each other's nearest


class AgglomerativeClustering(Sized):
    """Merge the two closest clusters until k are left. A new row joins its nearest training row.

    The gap between two clusters is the least ("single"), greatest ("complete") or mean ("average")
    L2 distance between their rows, or for "ward" √(2 × the rise in inertia if they merge).
    Clusters are numbered in the order of their first rows.

    Args:
        k: The number of clusters.
        linkage: How the gap between two clusters is measured.

    The fitted model has `labels`, `inertia`, and the whole tree as `linkage`, in SciPy's format.

    >>> import jaxbasics as jb
    >>> jb.fit(AgglomerativeClustering(2), [0, 1, 7, 2, 8]).labels.tolist()
    [0, 0, 1, 0, 1]
    """

    linkage: Literal["ward", "single", "complete", "average"] = static(
        "ward", choices=("ward", "single", "complete", "average")
    )

    task = "clustering"

    @jax.jit
    def apply(self, params: Tree, x: Table) -> Float[Array, "rows k"]:
        """Minus each row's distance to the nearest training row of each cluster."""
        labels = jnp.where(params.weight > 0, params.labels, self.k)  # out of range: left out

        def scores(block: Table) -> Float[Array, "rows k"]:
            return -safe_sqrt(jax.ops.segment_min(pairwise(params.rows, block), labels, self.k)).T

        return in_blocks(scores, as_float(x), len(params.rows))

    def _prepare(self, rows: Rows, key: PRNGKeyArray) -> Linkage:
        if len(rows.x) > MAX_ROWS:
            raise ValueError(
                f"AgglomerativeClustering holds the distance between every two rows, so its limit "
                f"is {MAX_ROWS:,} rows, and there are {len(rows.x):,}. Use a sample, or KMeans."
            )
        x, weight = jax.lax.stop_gradient((rows.x, rows.weight))
        # A row of zero weight joins its nearest row before anything else merges.
        barred = jnp.where(weight > 0, 0, jnp.inf)[None]

        def nearest_with_weight(block: Table) -> Int[Array, " rows"]:
            return jax.lax.argmin(pairwise(block, x) + barred, 1, jnp.int32)

        nearest = in_blocks(nearest_with_weight, x, len(x))
        # Gaps stay squared until the end, except where they must be averaged.
        gaps = pairwise(x, x)
        if self.linkage == "ward":
            gaps *= divide(2 * weight[:, None] * weight[None], weight[:, None] + weight[None])
        elif self.linkage == "average":
            gaps = jnp.sqrt(gaps)

        zeros = jnp.zeros(len(x), jnp.int32)
        forest = Forest(
            gaps=gaps,
            mass=weight,
            height=jnp.zeros_like(weight),
            pending=(zeros[0], gaps[0]),  # writing this changes nothing
            chain=zeros,
            length=zeros[0],
            into=nearest,
            when=zeros,
        )
        forest = jax.lax.fori_loop(1, (weight > 0).sum(dtype=jnp.int32), self._merge, forest)
        height = forest.height if self.linkage == "average" else jnp.sqrt(forest.height)
        # The chain finds merges out of order. The one slot that is still in use sorts last.
        order = jnp.lexsort((forest.when, height, forest.mass > 0))[:-1]
        return _numbered(order, forest.into[order], height[order])

    def _merge(self, turn: Array, forest: Forest) -> Forest:
        """Merge two clusters that are each other's nearest. No other merge can part them."""
        gaps = forest.gaps
        mass = forest.mass
        height = forest.height
        # Write first and read after. The other way round, XLA copies the matrix at every merge.
        slot, row = forest.pending
        for axis in (0, 1):
            gaps = jax.lax.dynamic_update_index_in_dim(gaps, row, slot, axis)
        chain, length, _ = _grow_chain(forest._replace(gaps=gaps))
        a, b = jnp.sort(jnp.stack([chain[length - 1], chain[length - 2]]))
        from_a, from_b = gaps[a], gaps[b]
        gap = from_a[b]
        # The Lance-Williams rules give the new cluster's gaps from those of its two parts.
        merged = {
            "single": jnp.minimum(from_a, from_b),
            "complete": jnp.maximum(from_a, from_b),
            "average": (mass[a] * from_a + mass[b] * from_b) / (mass[a] + mass[b]),
            "ward": ((mass[a] + mass) * from_a + (mass[b] + mass) * from_b - mass * gap)
            / (mass[a] + mass[b] + mass),
        }[self.linkage]
        level = jnp.maximum(gap, jnp.maximum(height[a], height[b]))  # despite any rounding
        return Forest(
            gaps=gaps,
            mass=mass.at[b].add(mass[a]).at[a].set(0),
            height=height.at[a].set(level).at[b].set(level),
            chain=chain,
            length=length - 2,
            into=forest.into.at[a].set(b),
            when=forest.when.at[a].set(turn),
            pending=(b, merged),
        )

    def _finish(self, shared: Linkage, k: Int[ArrayLike, ""], rows: Rows) -> tuple[Tree, Info]:
        """Undo the last k - 1 merges: by count, since several may share a height."""
        count = len(rows.x)
        nodes = jnp.arange(2 * count - 1, dtype=jnp.int32)
        children = shared[:, :2].astype(jnp.int32)
        made = nodes[count:, None]
        # Each node points to its parent, or to itself if that merge is undone.
        top = nodes.at[children].set(jnp.where(made < 2 * count - k, made, children))
        # Each pass doubles how far up the tree a node points.
        top = jax.lax.fori_loop(0, count.bit_length(), lambda _, up: up[up], top)[:count]
        # A cluster's number is the count of the clusters whose first rows come before its own.
        first = first_rows(top, rows.weight, len(nodes))[top]
        labels = jnp.cumsum(first == nodes[:count], dtype=jnp.int32)[first] - 1
        return Tree(shared, labels, rows.x, rows.weight), Info()

    def _facts(self, params: Tree, train: Rows) -> dict[str, Array]:
        scores = jax.nn.one_hot(params.labels, self.k, dtype=train.x.dtype)
        return {"labels": params.labels, "inertia": inertia(scores, train.x, train.weight)}

    def _advice(self, status: Status) -> str:
        return "Scale the features."


def _grow_chain(forest: Forest) -> Chain:
    """Follow nearest neighbours until the last two clusters are each other's."""
    slots = jnp.arange(len(forest.mass), dtype=jnp.int32)
    used = forest.mass > 0

    def extend(state: Chain) -> Chain:
        chain, length, _ = state
        last, before = chain[length - 1], chain[length - 2]
        gaps = jnp.where(used & (slots != last), forest.gaps[last], jnp.inf)
        closest = gaps.argmin().astype(jnp.int32)
        # A tie goes to the cluster before, so the chain cannot circle. Nor can NaN keep it going.
        mutual = (length > 1) & ~(gaps[closest] < gaps[before])
        return Chain(chain.at[length].set(closest), jnp.where(mutual, length, length + 1), mutual)

    first = jnp.where(forest.length > 0, forest.chain[0], used.argmax().astype(jnp.int32))
    start = Chain(forest.chain.at[0].set(first), jnp.maximum(forest.length, 1), jnp.bool(False))
    return jax.lax.while_loop(lambda state: ~state.ends_in_pair, extend, start)


def _numbered(absorbed: Array, into: Array, height: Array) -> Linkage:
    """From merges of slots to SciPy's matrix, in which merge i makes cluster number rows + i."""
    count = len(height) + 1

    def record(slots: Array, merge: tuple[Array, ...]) -> tuple[Array, Array]:
        a, b, made = merge
        (name_a, size_a), (name_b, size_b) = slots[a], slots[b]
        pair = jnp.minimum(name_a, name_b), jnp.maximum(name_a, name_b)
        size = size_a + size_b
        return slots.at[b].set(jnp.stack([made, size])), jnp.stack([*pair, size])

    # Each slot holds its cluster's number, and its count of rows.
    slots = jnp.c_[jnp.arange(count), jnp.ones(count, int)]
    new_names = jnp.arange(count, 2 * count - 1)
    _, merges = jax.lax.scan(record, slots, (absorbed, into, new_names))
    return jnp.insert(merges.astype(height.dtype), 2, height, axis=1)
