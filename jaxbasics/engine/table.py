"""The table on the device, and the compiled program that runs a pass over it.

This is where `jax.vmap` runs the folds and the penalties together. A function of `linear/tiles.py`
is written for one fit, which is one fold with one penalty's coefficients. `sum_over_tiles` does:

    for tile in slab:                                                      # lax.fori_loop
        total += jax.vmap(lambda fit, theta: function(loss, tile, fit, theta))(fits, thetas)

The tile is the same for all the fits, so their products with it become one matrix product. That is
the whole program, on every device. `Table` cuts a pass into calls of it, and adds up their results.

- A *slab* is a stack of tiles. It is sent to a device once, if the memory allows it to stay.
- A *block* is the fits that one call of the program takes. All blocks of a pass have one size.
- A *span* is the first row that a fit needs, and the row after its last.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped

from jaxbasics.engine.calls import Call, calls_for, dealt_by_slab, dealt_evenly
from jaxbasics.engine.layout import Layout, Spans
from jaxbasics.engine.resources import Resources, on_device
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.tiles import Tile, Totals
from jaxbasics.runtime.compiler import compiled
from jaxbasics.runtime.workers import in_background, in_threads, is_worker

THREADED_WORK = 2**21  # products in a pass; with fewer, threads only wait for each other
LOSS_WORK = 20  # products that take as long as the loss of one logit
SPARSE_CELL_WORK = 8  # dense products that take as long as one stored value's


class Inputs(NamedTuple):
    """The arguments of one call of the program."""

    loss: Loss | None
    slab: Tile  # with a leading axis of tiles
    tile_range: Int[Any, " 3"]  # first, stop and stride: values, so any range shares the program
    each_fit: tuple  # the `Fit` and the other arguments, with a leading axis of fits
    per_row: Any  # None, or a last argument of shape (tiles, fits, ..., rows)


def sum_over_tiles(inputs: Inputs, function: Callable[..., Totals], static: tuple) -> Totals:
    """Run a function of one fit on one tile, for a block of fits, over a slab's tiles."""

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def of_tile(index: Int[Array, ""]) -> Totals:
        take = functools.partial(_tile_of, index=index)
        tile = jax.tree.map(take, inputs.slab)
        each_fit = inputs.each_fit
        if inputs.per_row is not None:
            each_fit = (*each_fit, jax.tree.map(take, inputs.per_row))
        of_fit = functools.partial(function, inputs.loss, tile, **dict(static))
        # We are already tracing. This only spares each `jnp` function a nested trace of its own.
        with jax.disable_jit():
            return jax.vmap(of_fit)(*each_fit)  # folds × penalties, all at once

    def add_tile(count: Int[Array, ""], so_far: Totals) -> Totals:
        index = first + count * stride

        def insert(stack: Array, own: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(stack, own, index, 0)

        new = of_tile(index)
        return Totals(
            sums=jax.tree.map(jax.lax.add, so_far.sums, new.sums),
            maxima=jax.tree.map(jax.lax.max, so_far.maxima, new.maxima),
            per_row=jax.tree.map(insert, so_far.per_row, new.per_row),
        )

    first, stop, stride = inputs.tile_range
    tiles = len(inputs.slab.train)
    like = jax.eval_shape(of_tile, first)
    zeros = Totals(
        sums=jax.tree.map(jnp.zeros_like, like.sums),
        maxima=jax.tree.map(jnp.zeros_like, like.maxima),
        per_row=jax.tree.map(lambda own: jnp.zeros((tiles, *own.shape), own.dtype), like.per_row),
    )
    tiles_to_read = jax.lax.div(stop - first + stride - 1, stride)  # rounded up
    return jax.lax.fori_loop(0, tiles_to_read, add_tile, zeros)


def sum_over_slab(inputs: Inputs, function: Callable[..., Totals], static: tuple) -> Totals:
    """The same with all of the slab as one tile, for a function that chooses among the rows."""
    slab = inputs.slab
    if len(slab.train) > 1:
        beside_x = jax.tree.map(_side_by_side, slab._replace(x=None))
        slab = beside_x._replace(x=slab.x.reshape(1, -1, slab.x.shape[-1]))
    return sum_over_tiles(inputs._replace(slab=slab), function, static)


def _side_by_side(stack: Shaped[Array, "tiles ... rows"]) -> Shaped[Array, "1 ... all_rows"]:
    return jnp.moveaxis(stack, 0, -2).reshape(1, *stack.shape[1:-1], -1)


def _tile_of(stack: Array, index: Int[Array, ""]) -> Array:
    return jax.lax.dynamic_index_in_dim(stack, index, keepdims=False, allow_negative_indices=False)


class Pass(NamedTuple):
    """A function of `linear/tiles.py`, and how to run it."""

    function: Callable[..., Totals]
    loss: Loss | None
    fits_per_call: int  # the size of a block
    logits: int  # the work for each row and fit, in logits; it decides whether threads pay
    static: tuple = ()  # keywords of the function, as pairs
    by_slab: bool = False  # see `sum_over_slab`
    stride: int = 1  # only one in so many tiles is read


class Table:
    """A layout's slabs on the devices, in one dtype, with the programs compiled for them."""

    def __init__(self, layout: Layout, dtype: Any, resources: Resources) -> None:
        self.layout = layout
        self.dtype = np.dtype(dtype)
        self.resources = resources
        self.devices = resources.devices_for(dtype)
        self.cut = layout.cut(self.dtype, resources)
        self.slabs = -(-layout.rows // self.cut.slab_rows)
        self._programs: dict[Any, Callable] = {}
        kept = range(self.cut.kept_slabs)
        self._kept = in_threads(self._send, kept, resources.threads if layout.is_sparse else 1)

    def run(
        self, task: Pass, each_fit: tuple, spans: Spans, wanted: Any = None, per_row: Any = None
    ) -> Totals:
        """Each fit's totals over its span of rows, on all hosts.

        The totals of a fit that is not `wanted` mean nothing.
        A fit may also be run on rows outside its span, so it must give those no weight.
        """
        fits = np.arange(len(spans)) if wanted is None else np.flatnonzero(wanted)
        if not len(fits):  # the results' shapes must come from somewhere
            fits = np.arange(1)
        # Fits that need the same rows share a block, so that it can skip the other tiles.
        fits = fits[np.argsort(spans[fits, 0], kind="stable")]
        size = task.fits_per_call
        blocks = [fits[first : first + size] for first in range(0, len(fits), size)]
        block_spans = [(spans[own, 0].min(), spans[own, 1].max()) for own in blocks]
        shares = self._deal(task, block_spans)
        feed = self._feed(task, each_fit, per_row)

        def run_slab(slab_number: int, calls: Iterable[Call], found: dict[int, Totals]) -> None:
            """Add to `found`. A streamed slab is freed on return, before the next one is sent."""
            slab = self._slab(slab_number)
            device = self._device(slab_number)
            program = None
            with on_device(device, self.dtype):
                for call in calls:
                    if self.resources.stop.is_set():
                        raise CancelledError
                    inputs = feed(call, slab, blocks[call.block_number])
                    program = program or self._program(task, inputs, device)
                    totals = self._on_host(program(inputs), call)
                    found[call.block_number] = _combined(found.get(call.block_number), totals)

        def run_share(calls: list[Call]) -> dict[int, Totals]:
            found: dict[int, Totals] = {}
            for slab_number, own_calls in itertools.groupby(calls, lambda call: call.slab_number):
                run_slab(slab_number, own_calls, found)
            return found

        by_block: dict[int, Totals] = {}
        for found in in_threads(run_share, shares, len(shares)):
            for block, totals in found.items():
                by_block[block] = _combined(by_block.get(block), totals)
        in_order = [by_block[block] for block in range(len(blocks))]
        return self._assembled(in_order, blocks, len(spans))

    def compile_ahead(self, task: Pass, each_fit: tuple, per_row: Any = None) -> None:
        """Begin to compile a pass in another thread, for arguments that are shaped like these."""
        if self._kept:
            feed = self._feed(task, each_fit, per_row)
            inputs = feed(Call(0, 0, 0, 0), self._kept[0], np.zeros(1, int))
            if self._key(task, inputs, self._device(0)) not in self._programs:
                in_background(functools.partial(self._program, task, inputs, self._device(0)))

    def _feed(
        self, task: Pass, each_fit: tuple, per_row: Any
    ) -> Callable[[Call, Tile, np.ndarray], Inputs]:
        """A function that makes a call's inputs. A short block is filled up with repeats."""
        loss = task.loss
        if loss is not None and loss.setting is not None:
            loss = jax.tree.map(self._cast, loss)
        leaves, tree = jax.tree.flatten(each_fit)
        leaves = [self._cast(leaf) for leaf in leaves]
        places = np.arange(task.fits_per_call)

        def inputs(call: Call, slab: Tile, fits: np.ndarray) -> Inputs:
            padded = fits.take(places, mode="clip")
            own_rows = None
            if per_row is not None:
                own_rows = self._in_tiles(per_row, padded, call.slab_number)
            return Inputs(
                loss=loss,
                slab=slab,
                tile_range=np.array([call.first_tile, call.stop_tile, task.stride], np.int32),
                each_fit=jax.tree.unflatten(tree, [leaf[padded] for leaf in leaves]),
                per_row=own_rows,
            )

        return inputs

    def _deal(self, task: Pass, spans: list[tuple[int, int]]) -> list[list[Call]]:
        """The calls that each thread is to make, for blocks with these spans."""
        calls = calls_for(spans, self.cut)
        threads = self._threads_for(task, sum(call.tiles for call in calls))
        if task.by_slab:
            calls = [call._replace(first_tile=0, stop_tile=1) for call in calls]
        slabs_are_apart = len(self.devices) > 1 or len(self._kept) < self.slabs
        deal = dealt_by_slab if slabs_are_apart else dealt_evenly
        return [share for share in deal(calls, threads) if share]

    def _threads_for(self, task: Pass, tiles: int) -> int:
        cells_per_row = self.layout.width
        if self.layout.is_sparse:
            cells_per_row = SPARSE_CELL_WORK * self.layout.x.nnz // self.layout.x.shape[0]
        logits = tiles * self.cut.tile_rows * task.fits_per_call * task.logits
        is_little = logits * (cells_per_row + LOSS_WORK) < THREADED_WORK
        if is_worker() or (is_little and len(self.devices) == 1):
            return 1
        return self.resources.pass_threads(self.dtype)

    def _program(self, task: Pass, inputs: Inputs, device: Any) -> Callable[[Inputs], Totals]:
        key = self._key(task, inputs, device)
        if key not in self._programs:
            # The precision is for any product in the user's own loss or metric.
            with on_device(device, self.dtype), jax.default_matmul_precision("highest"):
                serial = self.resources.is_on_cpu(self.dtype)
                program = sum_over_slab if task.by_slab else sum_over_tiles
                found = compiled(program, inputs, task.function, task.static, serial=serial)
            self._programs[key] = found.run
        return self._programs[key]

    def _key(self, task: Pass, inputs: Inputs, device: Any) -> tuple:
        leaves, tree = jax.tree.flatten(inputs)
        return task.function, task.static, device, tree, *(leaf.shape for leaf in leaves)

    def _on_host(self, totals: Totals, call: Call) -> Totals:
        totals = jax.tree.map(np.asarray, totals)
        if totals.per_row is None:
            return totals
        start = call.slab_number * self.cut.slab_rows + call.first_tile * self.cut.tile_rows
        return totals._replace(per_row=[(start, totals.per_row[call.first_tile : call.stop_tile])])

    def _assembled(self, by_block: list[Totals], blocks: list[np.ndarray], count: int) -> Totals:
        """The blocks' results in the order of the fits, and combined with the other hosts'."""

        def in_order(*parts: np.ndarray) -> np.ndarray:
            whole = np.zeros((count, *parts[0].shape[1:]), parts[0].dtype)
            for fits, part in zip(blocks, parts, strict=True):
                whole[fits] = part[: len(fits)]
            return whole

        sums, maxima = jax.tree.map(in_order, *((own.sums, own.maxima) for own in by_block))
        placement = self.resources.placement
        if placement.rows_elsewhere:
            sums = jax.tree.map(placement.total, sums)
            maxima = jax.tree.map(placement.largest, maxima)
        totals = Totals(sums, maxima)
        if by_block[0].per_row is None:
            return totals

        _, first_piece = by_block[0].per_row[0]
        middle = first_piece.shape[2:-1]  # the axes between (tiles, fits) and the rows
        whole = np.zeros((count, *middle, self.slabs * self.cut.slab_rows), self.dtype)
        for fits, own in zip(blocks, by_block, strict=True):
            for start, tiles in own.per_row:
                rows = np.moveaxis(tiles[:, : len(fits)], 0, -2).reshape(len(fits), *middle, -1)
                whole[fits, ..., start : start + rows.shape[-1]] = rows
        return totals._replace(per_row=whole[..., : self.layout.rows])

    def _in_tiles(self, per_row: np.ndarray, fits: np.ndarray, slab: int) -> np.ndarray:
        """These fits' values for one slab's rows, as (tiles, fits, ..., rows)."""
        size = self.cut.slab_rows
        own = per_row[fits, ..., slab * size : (slab + 1) * size]
        padded = np.zeros((*own.shape[:-1], size), self.dtype)
        padded[..., : own.shape[-1]] = own
        return np.moveaxis(padded.reshape(*own.shape[:-1], self.cut.tiles, -1), -2, 0)

    def _cast(self, values: Any) -> np.ndarray:
        values = np.asarray(values)
        kinds = {"f": self.dtype, "b": np.dtype(bool)}
        return values.astype(kinds.get(values.dtype.kind, np.int32), copy=False)

    def _slab(self, index: int) -> Tile:
        """The slab on its device. One that the memory could not keep is sent again."""
        return self._kept[index] if index < len(self._kept) else self._send(index)

    def _send(self, index: int) -> Tile:
        device = self._device(index)
        slab = self.layout.slab(index, self.cut, self.dtype, device, self.resources.threads)
        with on_device(device, self.dtype):
            return jax.device_put(slab)

    def _device(self, slab: int) -> Any:
        return self.devices[slab % len(self.devices)]


def _combined(so_far: Totals | None, new: Totals) -> Totals:
    """On the host, `per_row` is a list of pieces, each with the row at which it starts."""
    if so_far is None:
        return new
    return Totals(
        sums=jax.tree.map(np.add, so_far.sums, new.sums),
        maxima=jax.tree.map(np.maximum, so_far.maxima, new.maxima),
        per_row=None if new.per_row is None else so_far.per_row + new.per_row,
    )
