"""The data of the races, as (x, y).

Public files are read from the folder that JAXBASICS_DATA names; docs/benchmarks.md lists them.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

DATA = Path(os.environ.get("JAXBASICS_DATA", Path(__file__).resolve().parents[2] / "shared/data"))


def correlated(rows, features, task="classification", seed=0):
    """Gaussian columns with correlation 0.8 between neighbours, each with its own scale and offset.

    Half of the true weights are zero.
    """
    rng = np.random.default_rng(seed)
    columns = rng.standard_normal((features, rows))
    for index in range(1, features):
        columns[index] = 0.8 * columns[index - 1] + 0.6 * columns[index]
    weights = rng.standard_normal(features) * (rng.permutation(features) % 2)
    signal = weights @ columns
    signal *= 3 / signal.std()
    columns *= 10 ** rng.uniform(-1, 2, (features, 1))
    columns += rng.uniform(-50, 50, (features, 1))
    x = np.ascontiguousarray(columns.T)
    if task == "regression":
        return x, signal + rng.standard_normal(rows)
    return x, (signal + rng.logistic(size=rows) > 0).astype(int)


def adult():
    frame = pd.read_csv(DATA / "tables/adult.data", header=None, skipinitialspace=True)
    y = (frame.pop(14) == ">50K").to_numpy(int)
    return np.ascontiguousarray(pd.get_dummies(frame).to_numpy(float)), y


def spam():
    return _label_last(pd.read_csv(DATA / "books/spam_esl.csv").drop(columns="test"))


def mammography():
    return _label_last(pd.read_csv(DATA / "tables/mammography.csv", header=None))


def mnist():
    return _label_last(pd.read_csv(DATA / "images/mnist_5k.csv.gz", header=None))


def breast_cancer():
    return datasets.load_breast_cancer(return_X_y=True)


def digits():
    return datasets.load_digits(return_X_y=True)


def _label_last(frame):
    x = np.ascontiguousarray(frame.iloc[:, :-1].to_numpy(float))
    return x, np.unique(frame.iloc[:, -1], return_inverse=True)[1]
