"""Look for speed cliffs: ordinary problems on which jaxbasics is far slower than its peers.

It draws seeded problems across family, penalty, grid, shape, classes, sparsity, categories, units
and folds. It times each beside the natural scikit-learn, glmnet or glum call, under a cap, and
prints the worst ratios. Each time is a first call: a new process, with the imports done and nothing
compiled. A problem passes if it takes at most twice the peer's time plus 1.5 s.

The ratio is our time over that allowance, so above 1 is a failure. The gap is how much worse our
best mean score is than the peer's. To profile one problem:

    from bench.ordinary import draw, run
    run(draw(seed))
"""

import argparse
import importlib
import multiprocessing
import pkgutil
import sys
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxbasics as jb
from bench import natural_peers, ordinary
from bench.harness import timed
from jaxbasics.data.dataset import read_dataset
from jaxbasics.search.arguments.grid import expand
from jaxbasics.verbs.default_grid import default_grid

ALLOWED_FACTOR = 2
ALLOWED_SECONDS = 1.5
LEAST_PEER_CAP = 3.0  # seconds that a peer gets even if we have passed, so that its score is seen
WORST_SHOWN = 10
LARGE_GAP = 1e-3


class Timing(NamedTuple):
    seconds: float
    answer: Any = None
    capped: bool = False  # then the true time is longer
    error: str | None = None

    def __str__(self):
        return "failed" if self.error else f"{'>' if self.capped else ''}{self.seconds:.2f}"


class Comparison(NamedTuple):
    seed: int
    description: str
    peer_name: str
    ours: Timing
    peer: Timing
    gap: float | None

    @property
    def ratio(self):
        if self.ours.error:
            return np.inf
        return self.ours.seconds / (ALLOWED_FACTOR * self.peer.seconds + ALLOWED_SECONDS)

    @property
    def verdict(self):
        if self.peer.error and not self.ours.error and self.ratio > 1:
            return "unknown"
        if self.ratio > 1:
            return "FAIL"
        return "unknown" if self.ours.capped else "pass"

    def __str__(self):
        gap = "" if self.gap is None else f"{self.gap:+.0e}"
        notes = [error for error in (self.ours.error, self.peer.error) if error]
        if self.ours.answer and self.ours.answer.unconverged:
            notes.append(f"{self.ours.answer.unconverged} UNCONVERGED")
        times = f"ours {self.ours!s:>6}  peer {self.peer!s:>6}  ratio {self.ratio:5.2f}"
        words = "; ".join([self.description, f"against {self.peer_name}", *notes])
        return f"{self.seed:5} {self.verdict:7} {times}  gap {gap:6}  {words}"


def first_call(function, *arguments, cap):
    """Time a call in a fork of this process, which must not have started JAX's backend."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def call():
        warnings.simplefilter("ignore")
        jax.devices()
        sender.send("ready")
        try:
            sender.send(Timing(*timed(function, *arguments)))
        except Exception as error:
            sender.send(Timing(0.0, error=f"{type(error).__name__}: {str(error)[:100]}"))

    child = context.Process(target=call)
    child.start()
    sender.close()
    try:
        receiver.recv()
        return receiver.recv() if receiver.poll(cap) else Timing(cap, capped=True)
    except EOFError:
        return Timing(0.0, error="the process died")
    finally:
        child.kill()
        child.join()


def compare(seed, cap):
    problem = ordinary.draw(seed)
    ours = first_call(ordinary.run, problem, cap=cap)
    candidates = ours.answer.candidates if ours.answer else None
    if candidates is None and problem.folds is not None:
        candidates = first_call(_candidates, problem, cap=None).answer

    enough_to_pass = (ours.seconds - ALLOWED_SECONDS) / ALLOWED_FACTOR
    peer_cap = max(1.01 * enough_to_pass, LEAST_PEER_CAP)
    peer = first_call(natural_peers.run, problem, candidates, cap=peer_cap)

    gap = None
    if ours.answer and peer.answer:
        gap = ours.answer.best_score / peer.answer - 1
        gap = -gap if problem.family == "svm" else gap  # its score is an accuracy
    name = natural_peers.name_of(problem, candidates)
    return Comparison(seed, problem.description, name, ours, peer, gap)


def _candidates(problem):
    grid = problem.grid
    if grid is None:
        grid = default_grid(*read_dataset(ordinary.model_of(problem), problem.x, problem.y))
    return expand(grid, None, 0)


def _summarise(comparisons):
    verdicts = [each.verdict for each in comparisons]
    print(*(f"\n{verdicts.count(word)} {word}" for word in ("pass", "FAIL", "unknown")))
    shares = (0.25, 0.5, 0.75, 0.9, 1)
    ratios = np.quantile([each.ratio for each in comparisons], shares, method="higher")
    print("Ratios:", ", ".join(f"{s:.0%} ≤ {r:.2f}" for s, r in zip(shares, ratios, strict=True)))
    print("\nThe worst ratios:")
    print(*sorted(comparisons, key=lambda each: -each.ratio)[:WORST_SHOWN], sep="\n")
    if worse := [each for each in comparisons if each.gap is not None and each.gap > LARGE_GAP]:
        print(f"\nOur best score is over {LARGE_GAP:.1%} worse than the peer's:", *worse, sep="\n")


def import_everything():
    """Imports are not timed, and the package loads its parts lazily."""
    for module in pkgutil.walk_packages(jb.__path__, "jaxbasics."):
        if module.name.split(".")[1] in ("data", "engine", "results", "search", "verbs"):
            importlib.import_module(module.name)
    for name in jb.__all__:
        getattr(jb, name)


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=100, help="of problems")
    parser.add_argument("cap", type=float, nargs="?", default=20, help="on our time, in seconds")
    options = parser.parse_args()

    jax.config.update("jax_enable_compilation_cache", False)
    import_everything()
    comparisons = []
    for seed in range(options.first, options.first + options.count):
        comparisons.append(compare(seed, options.cap))
        print(comparisons[-1], flush=True)
    _summarise(comparisons)
    return int(any(each.verdict == "FAIL" for each in comparisons))


if __name__ == "__main__":
    sys.exit(main())
