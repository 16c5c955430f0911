"""Pictures of clusters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

from jaxbasics.plots import canvas
from jaxbasics.plots.curves import Scores, draw_scores, mark_chosen, place

MOST_LEAVES = 60


def elbow(
    k: Sequence[int],
    inertia: Scores,
    silhouette: Scores | None = None,
    *,
    chosen: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the inertia against k, and return the figure.

    Inertia always falls with k, so look for where it levels off. The silhouette peaks at a good k.

    Args:
        k: The numbers of clusters.
        inertia: A value for each k, or a row of values with one for each fold.
        silhouette: The same for the silhouette, which gets a second axis.
        chosen: The index in `k` to mark.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = elbow([1, 2, 3], [90.0, 20.0, 15.0], chosen=1)
    """
    canvas.same_length(k=k, inertia=inertia, silhouette=silhouette)
    ax = top = canvas.axes(ax)
    x, joined = place(ax, k)
    entries = [(draw_scores(ax, x, inertia, canvas.BLUE, joined), "inertia")]
    if silhouette is not None:
        top = ax.twinx()
        top.spines["top"].set_visible(False)
        top.set_ylabel("silhouette")
        entries.append((draw_scores(top, x, silhouette, canvas.ORANGE, joined), "silhouette"))
    if chosen is not None:
        entries.append(mark_chosen(ax, x[chosen], k[chosen]))
    canvas.legend(top, entries)
    return canvas.finish(ax, "k", "inertia")


def cluster_scatter(
    x: Float[ArrayLike, "rows 2"],
    labels: Any,
    centres: Float[ArrayLike, "clusters 2"] | None = None,
    *,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the rows, coloured by their cluster, and return the figure.

    Args:
        x: The rows, in two columns.
        labels: Each row's cluster.
        centres: The points to mark with a cross.
        names: The labels of the two axes. By default they are a frame's columns, or x0 and x1.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = cluster_scatter([[0, 0], [0, 1], [5, 5]], [0, 0, 1], [[0, 0.5], [5, 5]])
    """
    points, names = canvas.plane(x, names)
    canvas.same_length(x=points, labels=labels)
    distinct, codes = np.unique(np.ravel(labels), return_inverse=True)
    ax = canvas.axes(ax, (6, 4.2))
    canvas.scatter_groups(ax, points, codes, distinct.tolist())
    if centres is not None:
        ax.plot(*canvas.plane(centres, None)[0].T, "X", color="black", mec="white", ms=11)
    return canvas.finish(ax, *names)


def dendrogram(
    linkage: Float[ArrayLike, "merges 4"],
    labels: Sequence[Any] | None = None,
    *,
    k: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the tree of a hierarchical clustering, and return the figure.

    A large tree shows its top 60 branches, each with its number of rows in brackets.

    Args:
        linkage: A linkage matrix in SciPy's format, or a fitted `AgglomerativeClustering`.
        labels: The rows' names. By default they are numbered.
        k: Draw a line where the tree is cut into this many clusters.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = dendrogram([[0, 1, 1.0, 2], [2, 3, 4.0, 3]], ["a", "b", "c"], k=2)
    """
    merges = np.asarray(getattr(linkage, "linkage", linkage), float)  # a fitted model has one
    rows = len(merges) + 1
    names = list(range(rows) if labels is None else labels)
    canvas.same_length(rows=range(rows), labels=names)
    if k is not None and not 1 <= k <= rows:
        raise ValueError(f"k is {k}. Give a number of clusters from 1 to {rows}.")
    tree = hierarchy.dendrogram(merges, MOST_LEAVES, "lastp", labels=names, no_plot=True)

    ax = canvas.axes(ax, (max(7, min(rows, MOST_LEAVES) / 6), 4))
    across = (np.array(tree["icoord"]) - 5) / 10  # SciPy puts the leaves at 5, 15, 25, ...
    links = list(np.stack([across, tree["dcoord"]], axis=-1))
    ax.add_collection(LineCollection(links, color=canvas.BLUE, lw=1.2))
    leaves = [canvas.literal(leaf, 16) for leaf in tree["ivl"]]
    ax.set_xticks(range(len(leaves)), leaves, rotation=90, size="small")
    top = merges[:, 2].max() * 1.05 or 1
    ax.set(xlim=(-0.7, len(leaves) - 0.3), ylim=(0, top))
    if k is not None:
        heights = np.r_[0, np.sort(merges[:, 2]), top]
        cut = ax.axhline(heights[rows - k : rows - k + 2].mean(), color=canvas.ORANGE, ls="--")
        canvas.legend(ax, [(cut, f"k = {k}")], outside=True)
    return canvas.finish(ax, "", "distance")
