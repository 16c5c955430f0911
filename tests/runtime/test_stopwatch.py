import itertools

import jax
import numpy as np
import pytest

from jaxbasics.runtime import roofline
from jaxbasics.runtime.roofline import Roof, Work, limit, measure_roof
from jaxbasics.runtime.stopwatch import Job, take_turns

pytestmark = pytest.mark.usefixtures("clock")


def job(clock, costs, log=None, name=None):
    costs = itertools.cycle(costs)

    def call():
        clock.spend(next(costs) - clock.tick)
        if log is not None:
            log.append(name)

    return Job(call)


def test_jobs_take_turns_and_steady_ones_stop_early(clock):
    log = []
    a, b = job(clock, [1], log, "a"), job(clock, [2], log, "b")
    times = take_turns([a, b], repeats=4, budget=100)
    assert "".join(log) == "abababab"
    assert times == {a: (1, 0, 4), b: (2, 0, 4)}


def test_a_noisy_job_is_repeated_until_its_median_is_known(clock):
    noisy = job(clock, np.random.default_rng(0).normal(1, 0.05, 500))
    seconds, spread, turns = take_turns([noisy], repeats=10, budget=1000)[noisy]
    assert 10 < turns < 200
    assert seconds == pytest.approx(1, abs=0.03)
    assert spread == pytest.approx(1.349 * 0.05, rel=0.5)  # a normal's interquartile range


def test_a_slow_job_leaves_when_its_budget_is_spent(clock):
    slow, quick = job(clock, [50, 60, 900]), job(clock, [1])
    times = take_turns([slow, quick], repeats=8, budget=20)
    assert (times[slow].seconds, times[slow].turns, times[quick].turns) == (60, 3, 8)


def test_preparing_the_arguments_is_not_timed(clock):
    prepared = Job(lambda _: clock.spend(1 - clock.tick), lambda: (clock.spend(7),))
    assert take_turns([prepared], repeats=3, budget=100)[prepared].seconds == 1


@pytest.mark.parametrize(
    ("work", "seconds", "expected"),
    [
        (Work(1e9, 0, 1e6, False, False), 1, "arithmetic"),
        (Work(0, 1e8, 1e8, False, False), 1, "arithmetic"),
        (Work(1e6, 0, 1e9, False, False), 1, "memory"),
        (Work(10, 0, 80, False, False), 1e-4, "dispatch"),
        (Work(10, 0, 80, False, True), 1e-5, "dispatch"),
        (Work(10, 0, 1e9, False, True), 1, "unknown"),
    ],
)
def test_the_limit(work, seconds, expected):
    assert limit(work, seconds, Roof(flops=1e11, bytes=1e10, dispatch=1e-5)) == expected


def test_the_roof_is_work_over_time(clock):
    roof = measure_roof.__wrapped__(jax.devices("cpu")[0], np.float32)
    assert roof == (2 * 512**3 / clock.tick, 8 * 2**23 / clock.tick, clock.tick)


def test_compiling_passes_the_disk_cache_by_and_leaves_it_on(tmp_path):
    settings = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_enable_compilation_cache": True,
    }
    before = {name: getattr(jax.config, name) for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        roofline.build(lambda x: x + 3, np.float32(1))
        assert not list(tmp_path.iterdir())
        jax.jit(lambda x: x + 3)(np.float32(1))
        assert list(tmp_path.iterdir())
    finally:
        for name, value in before.items():
            jax.config.update(name, value)
        roofline.compilation_cache.reset_cache()
