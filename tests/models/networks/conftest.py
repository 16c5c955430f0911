import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def mnist(data):
    """Pixels from 0 to 1 and labels: 4,000 digits to train on, and every fifth held out."""
    table = pd.read_csv(data / "images/mnist_5k.csv.gz", header=None, dtype=np.uint8).to_numpy()
    x, y, held_out = table[:, :-1] / np.float32(255), table[:, -1], np.arange(5000) % 5 == 0
    return x[~held_out], y[~held_out], x[held_out], y[held_out]
