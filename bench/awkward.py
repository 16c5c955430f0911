"""Time ordinary problems of awkward shapes, each beside the natural call of another library.

They are the fixed cousins of the random problems in `bench.cliffs`, and are timed in the same way:
one first call, with the refit. No peer's accuracy is checked, so this is not a race.
"""

from functools import partial

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from bench import natural_peers, ordinary, workloads
from bench.cliffs import first_call, import_everything

FOLDS = 5
OUR_CAP = 120  # seconds
PEER_CAP = 15


def sweep(family, x, y, grid=None, *, scaled=True):
    """With no grid, the model's default one."""
    folds = np.random.default_rng(0).permutation(len(y)) % FOLDS
    return ordinary.Problem(0, "", family, {}, grid, x, y, scaled, folds)


def one_fit(family, x, y, **settings):
    return ordinary.Problem(0, "", family, settings, None, x, y, False, None)


def numbers(rows, features):
    return workloads.few_true("regression", rows, features, true=10)


def many_classes(classes):
    return one_fit("softmax", *workloads.embeddings(6000, 128, classes), l2=0.1)


def elastic_net():
    grid = {"l1": np.geomspace(100, 1, 10), "l2": np.geomspace(0.1, 1000, 5)}
    return sweep("squared", *numbers(100, 2000), grid, scaled=False)


def softmax_elastic_net():
    grid = {"l1": np.geomspace(20, 0.1, 10), "l2": [0, 1, 10]}
    x, y = workloads.embeddings(60, 600, 4)
    return sweep("softmax", x.astype(float), y, grid)


def postcodes(rows=60_000, levels=1400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((rows, 4))).add_prefix("number ")
    codes = rng.integers(levels, size=rows)
    log_rate = rng.normal(-2, 0.3, levels)[codes] + 0.2 * frame["number 0"]
    frame["postcode"] = pd.Categorical(np.char.add("code ", codes.astype(str)))
    return sweep("poisson", frame, rng.poisson(np.exp(log_rate)).astype(float))


def penalty_for_each_feature(features=3000):
    return one_fit("squared", *numbers(200, features), l2=np.linspace(1, 100, features))


def huber_in_large_units():
    x, y = numbers(5000, 20)
    return sweep("huber", x, 10_000 * y)


def median():
    return sweep("quantile", *numbers(50_000, 20))._replace(settings={"quantile": 0.5})


def sparse_median():
    rng = np.random.default_rng(0)
    x = sparse.random_array((150, 600), density=0.02, rng=rng, format="csr")
    y = x @ rng.standard_normal(600) + 0.3 * rng.standard_normal(150)
    return one_fit("quantile", x, y, quantile=0.5, l1=0.05, l2=0.0)


def small_ridge(folds):
    problem = sweep("squared", *numbers(2000, 10), {"l2": np.logspace(4, -2, 20)}, scaled=False)
    return problem._replace(folds=folds)


def two_million_rows():
    x, y = workloads.few_true(rows=2_000_000, features=100)
    return sweep("logistic", x, y, {"l2": np.logspace(6, 0, 12)})


def mnist():
    return sweep("softmax", *workloads.mnist(), {"l2": np.logspace(4, -2, 30)})


WITH_PEERS = {
    "one fit of 10 classes, 6,000 × 128": partial(many_classes, 10),
    "the same with 200 classes": partial(many_classes, 200),
    "the same with 1,000 classes": partial(many_classes, 1000),
    "softmax, MNIST 5,000 × 784, 30 penalties": mnist,
    "elastic net, 100 × 2,000, a grid of 10 × 5": elastic_net,
    "softmax elastic net, 60 × 600, a grid of 10 × 3": softmax_elastic_net,
    "Poisson, 60,000 rows with 1,400 postcodes": postcodes,
    "median, 50,000 × 20": median,
    "one L1 median, sparse 150 × 600": sparse_median,
}
ALONE = {
    "one ridge fit, 200 × 3,000, an l2 for each feature": penalty_for_each_feature,
    "Huber, 5,000 × 20, y in the ten thousands": huber_in_large_units,
    "ridge, 2,000 × 10, 20 penalties": partial(small_ridge, FOLDS),
    'the same with folds="loo"': partial(small_ridge, "loo"),
    "logistic, 2,000,000 × 100, 12 penalties": two_million_rows,
}


def main():
    jax.config.update("jax_enable_compilation_cache", False)
    import_everything()
    print(f"{'problem':52} {'ours s':>7} {'peer s':>7}  peer")
    for name, make_problem in (WITH_PEERS | ALONE).items():
        try:
            problem = make_problem()
        except FileNotFoundError:
            continue
        ours = first_call(ordinary.run, problem, cap=OUR_CAP)
        line = f"{name:52} {ours!s:>7}"
        if ours.answer and name in WITH_PEERS:
            candidates = ours.answer.candidates
            peer = first_call(natural_peers.run, problem, candidates, cap=PEER_CAP)
            line += f" {peer!s:>7}  {natural_peers.name_of(problem, candidates)}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
