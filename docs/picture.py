"""Draw the picture in the README and the tutorial: `python -m docs.picture`."""

from pathlib import Path

import numpy as np

import jaxbasics as jb

X, y = jb.load_example("breast-cancer")
model = jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression())
figure = jb.sweep(model, {"l2": np.logspace(-2, 4, 100)}, X, y).plot()
figure.set_size_inches(5.5, 3)
figure.savefig(Path(__file__).with_name("sweep.png"), dpi=90)
