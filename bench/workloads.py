"""The data of the races, as (x, y). Classes are integers, and amounts are floats.

Public files are read from the folder that JAXBASICS_DATA names; docs/benchmarks.md lists them.
"""

import csv
import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfVectorizer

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
    columns *= 10 ** rng.uniform(-1, 2, (features, 1))
    columns += rng.uniform(-50, 50, (features, 1))
    return np.ascontiguousarray(columns.T), _targets(signal, task, rng)


def few_true(task="classification", rows=200, features=5000, true=20):
    """Independent Gaussian columns, of which only the first few matter."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, features))
    return x, _targets(x[:, :true].sum(1), task, rng, deviation=true**0.5)


def embeddings(rows=10_000, features=256, classes=40):
    """Like a network's last layer: a falling spectrum, and classes in easily confused fives."""
    rng = np.random.default_rng(0)
    family_centres = 0.22 * rng.standard_normal((-(-classes // 5), features))
    own_offsets = 0.17 * rng.standard_normal((classes, features))
    centres = family_centres.repeat(5, axis=0)[:classes] + own_offsets
    y = rng.integers(0, classes, rows)
    rotation, _ = np.linalg.qr(rng.standard_normal((features, features)))
    x = centres[y] + rng.standard_normal((rows, features))
    x /= np.sqrt(np.arange(1, features + 1))
    return (x @ rotation).astype(np.float32), y


def words(rows, features, draws):
    """Sparse rows of unit length, whose columns are drawn log-uniformly, as words are."""
    rng = np.random.default_rng(0)
    columns = (features ** rng.random(rows * draws)).astype(np.int32) - 1
    starts = draws * np.arange(rows + 1, dtype=np.int32)
    x = sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(rows, features))
    x.sum_duplicates()
    lengths = np.diff(x.indptr)
    x.data = np.repeat(lengths**-0.5, lengths)
    signal = x @ rng.standard_normal(features)
    return x, _targets(signal - signal.mean(), "classification", rng)


def _targets(signal, task, rng, deviation=3):
    if task in ("poisson", "gamma"):
        mean = np.exp(signal * (0.7 / signal.std()))
        return rng.poisson(mean).astype(float) if task == "poisson" else rng.gamma(2, mean / 2)
    signal = signal * (deviation / signal.std())
    if task == "regression":
        return signal + rng.standard_normal(len(signal))
    return (signal + rng.logistic(size=len(signal)) > 0).astype(int)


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


def tissue():
    return _label_last(pd.read_csv(DATA / "wide/tissue.csv.gz"))


def nci60():
    """The first gene from the others."""
    genes, _ = _label_last(pd.read_csv(DATA / "wide/nci60.csv.gz"))
    return genes[:, 1:].copy(), genes[:, 0].copy()


def sms():
    table = pd.read_csv(DATA / "text/sms.tsv", sep="\t", quoting=csv.QUOTE_NONE)
    return TfidfVectorizer().fit_transform(table.msg), (table.label == "spam").to_numpy(int)


def doctor_visits():
    return _one_hot(pd.read_csv(DATA / "families/doctor_visits.csv"), "visits")


def diamonds():
    return _one_hot(pd.read_csv(DATA / "tables/diamonds.csv.gz"), "price")


def housing(rows):
    frame = pd.read_csv(DATA / "tables/california_housing.csv", nrows=rows)
    return _one_hot(frame.fillna(frame.median(numeric_only=True)), "median_house_value")


def breast_cancer():
    return datasets.load_breast_cancer(return_X_y=True)


def digits():
    return datasets.load_digits(return_X_y=True)


def _label_last(frame):
    x = np.ascontiguousarray(frame.iloc[:, :-1].to_numpy(float))
    return x, np.unique(frame.iloc[:, -1], return_inverse=True)[1]


def _one_hot(frame, target):
    y = frame.pop(target).to_numpy(float)
    return np.ascontiguousarray(pd.get_dummies(frame, drop_first=True).to_numpy(float)), y
