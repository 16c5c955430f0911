import contextlib

import jax
import numpy as np
import pytest


@pytest.fixture(scope="session")
def table():
    """103 rows, so that five folds are uneven: x, a number to predict, and a label."""
    rng = np.random.default_rng(0)
    plain = rng.normal(size=(103, 6)).cumsum(1)
    value = plain @ rng.normal(size=6) / 2 + 2 * rng.normal(size=103)
    return plain * np.logspace(-2, 2, 6) + 40, value, value > 0


@pytest.fixture
def compilations():
    """A context that lists the programs that were lowered within it."""

    @contextlib.contextmanager
    def watch():
        seen = []

        def listen(event, seconds, **details):
            if "jaxpr_to_mlir" in event:
                seen.append(details)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch
