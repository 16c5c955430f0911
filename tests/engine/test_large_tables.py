"""A table that fits is kept, and a tall one's curvature may come from a sample of its rows."""

import weakref

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, metrics

import jaxbasics as jb
from jaxbasics.engine import passes, resources
from jaxbasics.engine.layout import FoldedRows, Layout
from jaxbasics.engine.table import Pass, Table
from jaxbasics.linear import tiles
from jaxbasics.runtime import memory

pytestmark = pytest.mark.filterwarnings("ignore:The best")
ROWS = 16_000
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 7))
SIGNAL = X[:, :3].sum(1) + RNG.logistic(size=ROWS)
ALLOWED = 1_000_000  # bytes, of which the table's share is less than X


@pytest.fixture
def passes_run(monkeypatch):
    """Each pass, with the table that it ran on."""
    seen, run = [], Table.run

    def recording(table, task, *arguments, **options):
        seen.append((table, task))
        return run(table, task, *arguments, **options)

    monkeypatch.setattr(Table, "run", recording)
    return seen


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("max_memory", "free", "is_kept"),
    [(None, 1e9, True), (None, 1e5, False), (ALLOWED, 1e9, False)],
)
def test_only_a_bound_or_a_full_memory_streams_a_table(
    kind, max_memory, free, is_kept, passes_run, monkeypatch
):
    monkeypatch.setattr(memory, "device_memory", lambda: 2 * ALLOWED)
    monkeypatch.setattr(resources, "free_device_memory", lambda _: free)
    fitted = jb.fit(jb.LinearRegression(l2=5.0), kind(X), SIGNAL, max_memory=max_memory)
    assert {table.cut.kept_slabs >= table.slabs for table, _ in passes_run} == {is_kept}
    assert_allclose(fitted.coef, linear_model.Ridge(5.0).fit(X, SIGNAL).coef_, rtol=1e-8)


@pytest.mark.parametrize("threads", [1, 4])
def test_a_streamed_sparse_table_stays_within_its_share_of_the_memory(threads, monkeypatch):
    """Each thread holds one slab that it streams, beside those that are kept."""
    small_tiles = resources.CPU._replace(sparse_tile_rows=1024)
    monkeypatch.setattr(resources, "CPU", small_tiles)
    monkeypatch.setattr(resources, "ACCELERATOR", small_tiles)
    x = sparse.random_array((ROWS, 1000), density=0.03, format="csr", rng=np.random.default_rng(0))
    allowed = resources.Resources(memory=20 * ALLOWED, threads=threads)
    rows = FoldedRows(x, SIGNAL[None, None], train=np.ones((1, ROWS)))
    layout = Layout(rows, centres=False, has_blanks=False, placement=allowed.placement)
    slabs_sent, slab_bytes, held, send = [], [], [], Table._send

    def recording(table, index):
        slab = send(table, index)
        slabs_sent.append(weakref.ref(slab.train))
        slab_bytes.append(sum(leaf.nbytes for leaf in jax.tree.leaves(slab)))
        held.append(sum(alive() is not None for alive in slabs_sent))
        return slab

    monkeypatch.setattr(Table, "_send", recording)
    table = Table(layout, np.float64, allowed)
    task = Pass(tiles.scaler_moments, None, fits_per_call=1, logits=4)
    totals = table.run(task, (tiles.Fit(np.zeros(1, int), None),), layout.train_spans)

    most_slabs = table.cut.kept_slabs + allowed.pass_threads(np.float64)
    assert 0 < table.cut.kept_slabs < table.slabs
    assert max(held) <= most_slabs
    assert most_slabs * max(slab_bytes) <= resources.TABLE_SHARE * allowed.memory
    assert_allclose(totals.sums[0, 0, :1000], x.sum(0))


@pytest.mark.parametrize("has_rare_column", [False, True])
def test_a_sampled_preconditioner_leaves_the_scores_alone(has_rare_column, passes_run, monkeypatch):
    monkeypatch.setattr(passes, "SAMPLED_ROWS_PER_COLUMN", 1)
    monkeypatch.setattr(passes, "FEWEST_SAMPLED_TILES", 15)
    monkeypatch.setattr(resources, "ACCELERATOR", resources.CPU)  # whose tiles are small
    x, y = X.copy(), SIGNAL > 0
    if has_rare_column:  # its values lie in the second tile of each fold, which is not sampled
        x[:, -1] = 0
        x[600:640, -1] = 1
    folds, grid = np.arange(ROWS) % 2, [1e-2, 1e3]
    result = jb.sweep(jb.LogisticRegression(), {"l2": grid}, x, y, folds=folds)

    assert any(task.stride > 1 for _, task in passes_run)
    assert all(table.dtype == np.float32 for table, _ in passes_run)  # no fit had to be redone
    for l2, scores in zip(grid, result.scores, strict=True):
        peer = linear_model.LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-10)
        for fold, score in enumerate(scores):
            train = folds != fold
            predicted = peer.fit(x[train], y[train]).predict_proba(x[~train])
            assert_allclose(score, metrics.log_loss(y[~train], predicted), rtol=2e-4)
