"""Cut a pass into calls of its program, and deal those to threads.

A call runs one block of fits over a range of one slab's tiles. The dealing depends only on the
numbers of threads and devices, so with the same numbers a result repeats to the bit.
"""

import itertools
from typing import NamedTuple

import numpy as np

from jaxbasics.engine.cut import Cut


class Call(NamedTuple):
    block_number: int
    slab_number: int
    first_tile: int  # within the slab
    stop_tile: int

    @property
    def tiles(self) -> int:
        return self.stop_tile - self.first_tile


def calls_for(spans: list[tuple[int, int]], cut: Cut) -> list[Call]:
    """The calls that cover each block's span of rows. An empty span gets one, for its zeros."""
    calls = []
    for block_number, (first_row, stop_row) in enumerate(spans):
        first_tile = first_row // cut.tile_rows
        stop_tile = -(-stop_row // cut.tile_rows)
        first_slab = first_tile // cut.tiles
        stop_slab = max(-(-stop_tile // cut.tiles), first_slab + 1)
        for slab_number in range(first_slab, stop_slab):
            tiles_before = slab_number * cut.tiles
            first = max(first_tile - tiles_before, 0)
            stop = min(stop_tile - tiles_before, cut.tiles)
            calls.append(Call(block_number, slab_number, first, stop))
    return calls


def dealt_by_slab(calls: list[Call], threads: int) -> list[list[Call]]:
    """Each slab keeps to one thread, so that it is sent once a pass, and to one device."""
    calls = sorted(calls, key=lambda call: call.slab_number)
    return [[call for call in calls if call.slab_number % threads == own] for own in range(threads)]


def dealt_evenly(calls: list[Call], threads: int) -> list[list[Call]]:
    """Whole calls go to the threads in turn. The tiles of those left over are divided."""
    whole = len(calls) - len(calls) % threads
    shares = [calls[own:whole:threads] for own in range(threads)]
    for call in calls[whole:]:
        if call.tiles <= 1:
            shares[0].append(call)
            continue
        ends = np.linspace(call.first_tile, call.stop_tile, threads + 1).astype(int).tolist()
        for share, (first, stop) in zip(shares, itertools.pairwise(ends), strict=True):
            if stop > first:
                share.append(call._replace(first_tile=first, stop_tile=stop))
    return shares
