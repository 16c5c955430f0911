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

import jaxbasics as jb
from bench.cache import remember, try_peers

TOLERANCES = tuple(10.0**-power for power in range(2, 13))
SECONDS_A_SIDE = 10  # a slow side is repeated less often, to stay near this

# Takes jaxbasics from the checkout in argv[1], and the race from this one.
LAUNCHER = """
import runpy, sys
sys.path.insert(0, sys.argv.pop(1))
import jaxbasics
del sys.path[0]
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""

COLUMNS = {
    "peer": ("fastest accurate peer", "{}"),
    "peer_first": ("peer + refit s", "{:.3g}"),
    "first": ("first s", "{:.3g}"),
    "first_ratio": ("ratio", "{:.2f}"),
    "peer_seconds": ("peer s", "{:.3g}"),
    "warm": ("warm s", "{:.3g}"),
    "ratio": ("ratio", "{:.2f}"),
    "against": ("other's first s", "{:.3g}"),
    "against_ratio": ("ratio", "{:.2f}"),
    "compiling": ("XLA s", "{:.2f}"),
    "megabytes": ("MB", "{:,.0f}"),
    "error": ("error", "{:.0e}"),
}


@dataclass
class Peer:
    name: str
    run: Callable[[Any], Any]  # takes a tolerance, and returns its answer
    tolerances: tuple = (None,)  # loosest first; it races at the first that is accurate
    refit: Callable[[Any], Any] | None = None  # fits the winner to all rows, at a tolerance


@dataclass
class Race:
    ours: Callable[[], Any]  # the public verb, from NumPy input to an answer on the host
    peers: list[Peer]  # the likely fastest first, since one that falls behind is dropped
    error: Callable[[Any], float] | None  # of an answer, ours or a peer's
    allowed: float = 1e-3
    refit: Callable[[], Any] | None = None  # part of the first call, and not of a warm one


def relative_error(scores, reference):
    """The largest relative gap between two curves of mean held-out scores."""
    return float(np.abs(np.asarray(scores) / reference - 1).max())


def timed(function, *arguments):
    began = time.perf_counter()
    answer = function(*arguments)
    return time.perf_counter() - began, answer


def main(races: dict[str, Callable[[], Race]]):
    """Run the races named on the command line. Those that need absent data are skipped."""
    options = _options(races)
    if options.first_call:
        return print(json.dumps(_first_call(races[options.names[0]])))
    module = sys.modules["__main__"].__spec__.name
    names = options.names or [name for name in races if not name.endswith("-large")]
    # A child inherits its parent's peak memory, so these go before any data is loaded here.
    results = {name: {} if options.prepare else _cold(module, name, options) for name in names}
    for name, result in results.items():
        if options.repeats and (race := _load(races[name])):
            key = f"{module}-{name}-{joblib.hash([peer.name for peer in race.peers])[:6]}"
            trials = [] if options.no_peers else remember(key, lambda race=race: try_peers(race))
            accurate = [trial for trial in trials if trial["error"] <= race.allowed]
            fastest = min(accurate, key=lambda trial: trial["cpu"], default=None)
            result |= {"trials": trials} | ({"peer": fastest["name"]} if fastest else {})
            if not options.prepare:
                result |= _warm(race, fastest, options.repeats)
        if "peer_first" in result and "first" in result:
            result["first_ratio"] = result["peer_first"] / result["first"]
    machine = {"device": jax.devices()[0].device_kind, "cores": os.cpu_count()}
    machine |= {"jax": jax.__version__}
    _show(results, machine)
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "races": results}, indent=2))
    return None


def _options(races):
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="RACE", help=f"from {', '.join(races)}")
    add("--repeats", type=int, default=5, help="warm calls, of which the best counts; may be 0")
    add("--firsts", type=int, default=1, help="first calls, of which the best counts; may be 0")
    add("--against", type=Path, metavar="CHECKOUT", help="time its first call too")
    add("--no-peers", action="store_true", help="time only jaxbasics")
    add("--prepare", action="store_true", help="only find the references and the fastest peers")
    add("--json", type=Path, help="also write the results here")
    add("--first-call", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(races):
        parser.error(f"unknown races {sorted(unknown)}; choose from {list(races)}")
    if options.against and not (options.against / "jaxbasics").is_dir():
        parser.error(f"{options.against} has no folder jaxbasics")
    if any(os.environ.get(name) for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")):
        parser.error("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE: they slow the peers")
    return options


def _load(make_race):
    try:
        return make_race()
    except FileNotFoundError as error:
        return print(f"Skipped a race: {error}", file=sys.stderr)


def _first_call(make_race):
    if not (race := _load(make_race)):
        return {}
    for name in jb.__all__:  # imports are not timed, and the exports load lazily
        getattr(jb, name)
    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: "backend_compile" in event and compiling.append(seconds)
    )
    jax.devices()
    seconds, refit = timed(race.ours)[0], timed(race.refit)[0] if race.refit else 0
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    result = {"first": seconds + refit, "refit": refit, "compiling": sum(compiling)}
    return result | {"programs": len(compiling), "megabytes": peak}


def _cold(module, name, options):
    """The best first call of this checkout and of the other, which take turns."""

    def call(checkout):
        command = [sys.executable, "-c", LAUNCHER, checkout, module, name, "--first-call"]
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE)
        return {} if done.returncode else json.loads(done.stdout.splitlines()[-1])

    checkouts = [Path(jb.__file__).parents[1], *filter(None, [options.against])]
    turns = [[call(checkout) for checkout in checkouts] for _ in range(options.firsts)]
    best = [
        min(calls, key=lambda call: call.get("first", np.inf)) for calls in zip(*turns, strict=True)
    ]
    if len(best) == 2 and all(best):
        ours, other = best
        return ours | {"against": other["first"], "against_ratio": other["first"] / ours["first"]}
    return best[0] if best else {}


def _warm(race, trial, repeats):
    answer = race.ours()
    errors = [race.error(answer)] if race.error else []
    result = {"error": errors[0]} if errors else {}
    peer = trial and next(peer for peer in race.peers if peer.name == trial["name"])
    if peer:
        joblib.Parallel(n_jobs=-1)(joblib.delayed(_import_peers)() for _ in range(8))

    # Taking turns exposes both sides to the same drift in the machine's speed.
    ours, theirs = [], []
    for turn in range(repeats):
        if sum(ours) < SECONDS_A_SIDE:
            ours.append(timed(race.ours)[0])
        if peer and turn * trial["cpu"] < SECONDS_A_SIDE:
            # On little work, handing folds to other processes can cost more than it saves.
            for backend in ["loky"] + ["sequential"] * (trial["cpu"] < 1):
                with joblib.parallel_config(backend=backend):
                    seconds, answer = timed(peer.run, trial["tolerance"])
                theirs.append(seconds)
            errors.append(race.error(answer))
            time.sleep(0.2)  # idle BLAS threads spin for a while
    result |= {"warm": min(ours), "accurate": all(error <= race.allowed for error in errors)}
    if peer:
        result |= {"peer_seconds": min(theirs), "ratio": min(theirs) / min(ours)}
        refits = [timed(peer.refit, trial["tolerance"])[0] for _ in range(2) if peer.refit]
        result["peer_first"] = min(theirs) + min(refits, default=0)
    return result


def _import_peers():
    import bench.peers  # noqa: F401


def _show(results, machine):
    shown = {key: COLUMNS[key] for key in COLUMNS if any(key in row for row in results.values())}
    table = Table("race", *(title for title, _ in shown.values()), caption=str(machine))
    for name, result in results.items():
        cells = [form.format(result[k]) if k in result else "" for k, (_, form) in shown.items()]
        table.add_row(name if result.get("accurate", True) else f"{name} (INACCURATE)", *cells)
    Console(width=170, markup=False).print(table)
