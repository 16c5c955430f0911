import pytest

from jaxbasics.runtime import roofline, stopwatch


class Clock:
    """It ticks when it is read, and otherwise moves only when a test says so."""

    def __init__(self):
        self.now, self.tick = 0.0, 2.0**-9

    def __call__(self):
        self.now += self.tick
        return self.now

    def spend(self, seconds):
        self.now += seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """No test here depends on real time, or on the speed of the machine."""
    clock = Clock()
    monkeypatch.setattr(stopwatch, "clock", clock)
    monkeypatch.setattr(stopwatch, "wait_for_quiet", lambda: None)
    monkeypatch.setattr(roofline, "measure_roof", lambda *_: roofline.Roof(1e10, 1e10, 1e-6))
    return clock
