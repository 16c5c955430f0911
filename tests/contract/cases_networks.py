import jax
import jax.numpy as jnp

import jaxbasics as jb
from tests.contract.case import Case

RATES = {"learning_rate": [0.003, 0.02], "l2": [0.0, 3.0]}
# With all rows in one batch, a weight of two is exactly a repeated row.
SHUFFLED = {"test_whole_weight_equals_repeats": "copies of a row fall into different minibatches"}


def init(key, x):
    return {"w": jax.random.normal(key, x.shape[1:], jnp.float32) / 10}


def apply(params, x):
    return jnp.matmul(jnp.tanh(x.astype(params["w"].dtype)), params["w"], precision="highest")


CASES = [
    Case(
        jb.MLPClassifier(
            hidden=(5,), epochs=4, batch_size=10, early_stopping=True, patience=1, dropout=0.2
        ),
        RATES | {"seed": [0, 1]},
        outputs=3,
        exempt=SHUFFLED,
    ),
    Case(jb.MLPRegressor(hidden=(5,), activation="tanh", epochs=4), RATES, outputs=2),
    Case(jb.Autoencoder(2, hidden=(3,), activation="tanh", epochs=4), RATES),
    Case(jb.CNNClassifier(channels=(2,), hidden=(), epochs=3), RATES, shape=(4, 4, 1)),
    Case(jb.RNNClassifier(hidden=3, epochs=3), RATES, shape=(3, 2)),
    Case(jb.Network(init, apply, epochs=3), RATES, functions={"init": init, "apply": apply}),
]
