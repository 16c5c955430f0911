"""A fair race: the same data and folds, equal accuracy, and each peer at its best, in one run."""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
from rich.console import Console
from rich.table import Table

# Tight reference answers are slow and never timed, so they are kept between runs.
remember = joblib.Memory(Path(__file__).parent / ".cache", verbose=0).cache
TOLERANCES = tuple(10.0**-power for power in range(2, 13))


@dataclass
class Peer:
    name: str
    run: Callable[[Any], Any]  # takes a tolerance, and returns its answer
    tolerances: tuple = (None,)  # loosest first; it races at the first that is accurate


@dataclass
class Race:
    ours: Callable[[], Any]  # the public verb, from NumPy input to an answer on the host
    peers: list[Peer]  # the likely fastest first, since one that falls far behind is dropped
    error: Callable[[Any], float]  # of an answer, ours or a peer's
    allowed: float = 1e-3
    refit: Callable[[], Any] | None = None  # timed after the first call, apart from it
    flops: Callable[[], float] | None = None  # of our matrix products


def relative_error(scores, reference):
    """The largest relative gap between two curves of mean held-out scores."""
    return float(np.abs(np.asarray(scores) / reference - 1).max())


def each_fold(function, x, y, folds, *arguments):
    """The mean of `function(x_train, y_train, x_test, y_test, *arguments)`, run on all cores."""
    jobs = (
        joblib.delayed(_one_fold)(function, x, y, train > 0, test > 0, arguments)
        for train, test in zip(*folds, strict=True)
    )
    return np.mean(joblib.Parallel(n_jobs=-1)(jobs), axis=0)


def _one_fold(function, x, y, train, test, arguments):
    return function(x[train], y[train], x[test], y[test], *arguments)


def timed(function, *arguments):
    began = time.perf_counter()
    answer = function(*arguments)
    return time.perf_counter() - began, answer


def main(races: dict[str, Callable[[], Race]]):
    """Run the races named on the command line. Those that need absent data are skipped."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("names", nargs="*", metavar="RACE", help=f"from {', '.join(races)}")
    parser.add_argument("--repeats", type=int, default=5, help="the best of this many is kept")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--no-peers", action="store_true", help="time only jaxbasics")
    parser.add_argument("--first-call", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(races):
        parser.error(f"unknown races {sorted(unknown)}; choose from {list(races)}")
    if options.first_call:
        return print(json.dumps(_first_call(races[options.names[0]])))
    if any(os.environ.get(name) for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")):
        parser.error("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE: they slow the peers")

    # A child inherits its parent's peak memory, so these go before any data is loaded here.
    names = options.names or [name for name in races if not name.endswith("-large")]
    results = {name: first for name in names if (first := _in_new_process(name))}
    for name, result in results.items():
        result |= _warm(races[name](), options.repeats, options.no_peers)
        if "flops" in result:
            result["gflops"] = result["flops"] / result["warm"] / 1e9
        print(f"{name}: {result}", file=sys.stderr)
    machine = {"device": jax.devices()[0].device_kind, "cores": os.cpu_count()}
    machine |= {"jax": jax.__version__, "matmul_gflops": round(_matmul_rate())}
    _show(results, machine)
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "races": results}, indent=2))
    return None


def _first_call(make_race):
    try:
        race = make_race()
    except FileNotFoundError as error:
        return print(f"Skipped a race: {error}", file=sys.stderr)
    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: "backend_compile" in event and compiling.append(seconds)
    )
    jax.devices()
    first = timed(race.ours)[0]
    refit = timed(race.refit)[0] if race.refit else 0
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    result = {"first": first, "refit": refit, "compiling": sum(compiling), "peak_bytes": peak}
    return result | ({"flops": race.flops()} if race.flops else {})


def _in_new_process(name):
    module = sys.modules["__main__"].__spec__.name
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-m", module, name, "--first-call"]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def _warm(race, repeats, no_peers):
    result = {"error": race.error(race.ours()), "peers": {}}
    best = None
    for peer in [] if no_peers else race.peers:
        joblib.Parallel(n_jobs=-1)(joblib.delayed(_import_peers)() for _ in range(8))
        for tolerance in peer.tolerances:
            seconds, answer = timed(peer.run, tolerance)
            accurate = bool(race.error(answer) <= race.allowed)
            result["peers"][peer.name] = {
                "seconds": seconds,
                "tol": tolerance,
                "accurate": accurate,
            }
            if accurate and seconds < 3:  # a short run's first try may include loading code
                seconds = result["peers"][peer.name]["seconds"] = timed(peer.run, tolerance)[0]
            if accurate and (best is None or seconds < best[0]):
                best = (seconds, peer, tolerance)
            if accurate or (best and seconds > max(best[0], 1)):
                break

    # Taking turns exposes both sides to the same drift in the machine's speed.
    ours, theirs = [], []
    for _ in range(repeats):
        ours.append(timed(race.ours)[0])
        if best:
            theirs.append(timed(best[1].run, best[2])[0])
            time.sleep(0.2)  # idle BLAS threads spin for a while
        if sum(ours + theirs) > 40:
            break
    result |= {"warm": min(ours), "accurate": bool(result["error"] <= race.allowed)}
    if best:
        fastest = min(best[0], *theirs)
        result |= {"peer": best[1].name, "peer_seconds": fastest, "ratio": fastest / min(ours)}
    return result


def _import_peers():
    import sklearn.linear_model  # noqa: F401


def _matmul_rate(size=2048):
    a = jax.numpy.ones((size, size), np.float32)
    product = jax.jit(lambda a: jax.numpy.matmul(a, a, precision="highest"))
    return (
        2 * size**3 / min(timed(lambda: product(a).block_until_ready())[0] for _ in range(6)) / 1e9
    )


def _show(results, machine):
    columns = {
        "peer": ("fastest accurate peer", "{}"),
        "peer_seconds": ("peer s", "{:.3g}"),
        "warm": ("warm s", "{:.3g}"),
        "ratio": ("ratio", "{:.1f}"),
        "first": ("first s", "{:.2f}"),
        "refit": ("+ refit s", "{:.2f}"),
        "compiling": ("XLA s", "{:.2f}"),
        "error": ("error", "{:.0e}"),
        "gflops": ("GFLOP/s", "{:.0f}"),
        "peak_bytes": ("peak bytes", "{:.2g}"),
    }
    table = Table("race", *(title for title, _ in columns.values()), caption=str(machine))
    for name, result in results.items():
        cells = [form.format(result[k]) if k in result else "" for k, (_, form) in columns.items()]
        table.add_row(name if result["accurate"] else f"{name} (INACCURATE)", *cells)
    Console(width=160, markup=False).print(table)
