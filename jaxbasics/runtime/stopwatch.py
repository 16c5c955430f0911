"""Timing several calls fairly: in turns, and until the spread of each is known."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

TURN = 0.005  # seconds: a quick call is repeated for this long, so that most of them are warm
PRECISION = 0.01  # of a median, relative to itself
FEWEST_TURNS = 3  # that have a spread

clock = time.perf_counter


class Job(NamedTuple):
    call: Callable[..., Any]  # returns only when its work is done
    arguments: Callable[[], tuple] = tuple  # called before each call, off the clock


class Timing(NamedTuple):
    seconds: float  # the median of the turns
    spread: float  # their interquartile range
    turns: int


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    began = clock()
    answer = call(*arguments)
    return clock() - began, answer


def take_turns(jobs: Sequence[Job], repeats: int, budget: float) -> dict[Job, Timing]:
    """Go round the jobs, so that a drift in the machine's speed falls on all alike.

    The rounds end when every median rests on `repeats` turns and is precise. A job leaves sooner
    once it has used `budget` seconds.
    """
    turns: dict[Job, list[float]] = {job: [] for job in jobs}
    used = dict.fromkeys(jobs, 0.0)
    fewest = min(repeats, FEWEST_TURNS)
    playing = list(turns)
    while not all(_settled(turns[job], repeats) for job in playing):
        for job in playing:
            wait_for_quiet()
            began = clock()
            turns[job].append(_turn(job))
            used[job] += clock() - began
        playing = [job for job in playing if used[job] < budget or len(turns[job]) < fewest]
    return {job: _summary(seconds) for job, seconds in turns.items()}


def wait_for_quiet() -> None:
    """After a NumPy product, BLAS's threads spin for a while, and would slow whoever is next."""
    for _ in range(40):
        before = time.process_time()
        time.sleep(TURN)
        if time.process_time() - before < TURN / 4:
            return


def _turn(job: Job) -> float:
    calls: list[float] = []
    began = clock()
    while not calls or clock() - began < TURN:
        calls.append(timed(job.call, *job.arguments())[0])
    return statistics.median(calls)


def _summary(turns: list[float]) -> Timing:
    low, middle, high = np.quantile(turns, [0.25, 0.5, 0.75]).tolist()
    return Timing(middle, high - low if len(turns) > 1 else np.nan, len(turns))


def _settled(turns: list[float], repeats: int) -> bool:
    if len(turns) < repeats:
        return False
    timing = _summary(turns)
    # A median's standard error is about the interquartile range over the root of the count.
    return timing.spread / timing.turns**0.5 <= PRECISION * timing.seconds
