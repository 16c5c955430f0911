"""What a benchmark measured."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxbasics.data.tables._polars import pl
from jaxbasics.results.display import html_table
from jaxbasics.runtime import roofline
from jaxbasics.runtime.race import EAGER, JIT, LOOP, RUNNERS, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Measurement(NamedTuple):
    """One row of a `BenchmarkResult`: one way of running the function, at one size.

    Times are in seconds. A batch's run and counts are divided among its calls. The fields from
    `trace` to `limit` are None for a runner that is not compiled.

    Attributes:
        size: the size that the arguments were made for.
        runner: how the function was run, such as "eager" or "jit", or the name of a peer.
        run: the time of one call.
        spread: the interquartile range of that time, over the turns.
        transfer: the time to put the arguments on the device, which is paid once.
        trace: the time to trace the function, which is paid once.
        compile: the time to compile it, which is paid once.
        repaid_at: the call by which compiling has paid for itself; infinite if it never does.
        flops: XLA's count of the floating-point operations in one call.
        transcendentals: its count of functions such as exp and log.
        bytes: its count of the bytes that are read and written.
        limit: what seems to limit the speed, such as "arithmetic", "memory" or "dispatch".
        turns: how many turns were timed.

    >>> row = Measurement(size=100, runner="eager", run=2e-5, spread=1e-6, transfer=None)
    >>> row.run, row.compile
    (2e-05, None)
    """

    size: int
    runner: str
    run: float
    spread: float
    transfer: float | None
    trace: float | None = None
    compile: float | None = None
    repaid_at: float | None = None
    flops: float | None = None
    transcendentals: float | None = None
    bytes: float | None = None
    limit: str | None = None
    turns: int = 0


def measurements(
    size: int, results: Mapping[str, Result], roof: roofline.Roof
) -> list[Measurement]:
    rows = []
    for name, result in results.items():
        calls, (seconds, spread, turns), transfer, built = result
        row = Measurement(size, name, seconds / calls, spread / calls, transfer, turns=turns)
        if built:
            # A peer that takes a whole batch is no rival for a single call.
            peers = [r for other, r in results.items() if other not in RUNNERS and r.calls <= calls]
            rival = min(r.run.seconds / r.calls for r in peers or [results[EAGER]])
            outlay = built.trace + built.compile + ((transfer or 0) if peers else 0)
            launches = calls if name == LOOP else 1
            share = launches / calls
            work = built.work
            row = row._replace(
                trace=built.trace,
                compile=built.compile,
                repaid_at=repaid_at(outlay, rival - row.run),
                flops=work.flops * share,
                transcendentals=work.transcendentals * share,
                bytes=work.bytes * share,
                limit=roofline.limit(work, seconds / launches, roof),
            )
        rows.append(row)
    return rows


def repaid_at(cost: float, saved: float) -> float:
    """The first call by which the savings cover the cost.

    >>> repaid_at(1.0, saved=0.3), repaid_at(1.0, saved=-0.1)
    (4, inf)
    """
    return max(math.ceil(cost / saved), 1) if saved > 0 else math.inf


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BenchmarkResult:
    """What `jb.benchmark` returns: the time of one call, for each size and way of running it.

    Attributes:
        rows: a `Measurement` for each size and runner, such as "eager" or "jit".
        device: the kind of device that JAX ran on.
        notes: caveats about how to read the rows.

    `jb.benchmark` has an example that measures a function. These times are made up:

    >>> eager = Measurement(100, "eager", run=2e-5, spread=1e-6, transfer=None)
    >>> jit = eager._replace(runner="jit", run=1e-5, trace=0.01, compile=0.02, repaid_at=3000)
    >>> result = BenchmarkResult([eager, jit], device="cpu", notes=[])
    >>> result.table().select("runner", "run").rows(), result.repaid_at
    ([('eager', 2e-05), ('jit', 1e-05)], {100: 3000})
    """

    rows: list[Measurement]
    device: str
    notes: list[str]

    @property
    def repaid_at(self) -> dict[int, float | None]:
        """For each size, the call at which `jit` has repaid its compiling; infinite if never."""
        return {row.size: row.repaid_at for row in self.rows if row.runner == JIT}

    def table(self) -> pl.DataFrame:
        """A row for each size and runner. Times are in seconds."""
        kinds = {"size": int, "runner": str, "limit": str, "turns": int}
        schema = {name: kinds.get(name, float) for name in Measurement._fields}
        return pl.DataFrame(self.rows, schema, orient="row")

    def plot(self, *, ax: Any = None) -> Figure:
        """The time of a call against the size, for each runner, and the time to compile."""
        from jaxbasics.plots.timings import timings

        curves: dict[str, list[tuple[int, float, float]]] = {}
        for row in self.rows:
            curves.setdefault(row.runner, []).append((row.size, row.run, row.spread))
        jitted = [row for row in self.rows if row.runner == JIT]
        return timings(curves, [(r.size, (r.trace or 0) + (r.compile or 0)) for r in jitted], ax=ax)

    def _cells(self) -> list[list[str]]:
        """The header and the rows, as text."""
        header = ["size", "runner", "run", "spread", "transfer", "trace", "compile"]
        return [[*header, "repaid at", "flops", "bytes", "limit"], *map(_as_text, self.rows)]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in cells]
        return "\n".join([f"One call on {self.device}", *lines, *self.notes])

    def _repr_html_(self) -> str:
        header, *rows = self._cells()
        return html_table(f"One call on {self.device}", header, rows, self.notes)


def _as_text(row: Measurement) -> list[str]:
    spread = f"{row.spread / row.run:.0%}" if row.spread >= 0 and row.run else ""
    times = map(_duration, (row.transfer, row.trace, row.compile))
    if row.repaid_at is None:
        repaid = ""
    elif row.repaid_at == math.inf:
        repaid = "never"
    else:
        repaid = f"{row.repaid_at:,.0f}"
    counts = ("" if count is None else f"{count:.2g}" for count in (row.flops, row.bytes))
    first = [f"{row.size:,}", row.runner, _duration(row.run), spread]
    return [*first, *times, repaid, *counts, row.limit or ""]


def _duration(seconds: float | None) -> str:
    """Three digits, in a unit that suits them.

    >>> _duration(0.00001234), _duration(0.99999), _duration(1234.0)
    ('12.3 µs', '1 s', '1230 s')
    """
    if seconds is None:
        return ""
    rounded = float(f"{seconds:.3g}")
    if rounded >= 1:
        return f"{rounded:g} s"
    if rounded >= 1e-3:
        return f"{rounded * 1e3:g} ms"
    return f"{rounded * 1e6:g} µs"
