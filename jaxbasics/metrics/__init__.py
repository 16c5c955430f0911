"""Weighted metrics. Each takes `(logits, targets, weight=None)` and returns one number.

A weight acts as that many copies of its row. A logit of zero predicts class 1. With more than two
classes, precision, recall, F1, ROC AUC and average precision are plain means over the classes,
each against the rest. A metric that the rows leave undefined, such as the AUC of one class, is NaN.

A row of zero weight has no effect, whatever it holds. A soft label counts toward each class by its
share. Labels outside 0 to 1 are refused, or give NaN under `jit`, and so are multi-hot rows, which
`per_label` scores. Half precision is scored in float32.
"""

# _base.py            the class `Metric`, which checks a metric's arguments; read this first
# _regression.py      mse, r2, the deviances and the like
# _classification.py  log loss, accuracy, ROC AUC and the like
# _unsupervised.py    the metrics of clusterings, densities and transforms
# _derived.py         metrics that a call makes, such as `top_k(5)` and `per_label(f1)`
# _parts.py           the weighted counts and ranks that several metrics share

from jaxbasics.metrics._base import Metric
from jaxbasics.metrics._base import is_built_in as is_built_in
from jaxbasics.metrics._classification import (
    accuracy,
    average_precision,
    balanced_accuracy,
    brier,
    f1,
    log_loss,
    precision,
    recall,
    roc_auc,
)
from jaxbasics.metrics._derived import for_task as for_task
from jaxbasics.metrics._derived import is_mean_of_rows as is_mean_of_rows
from jaxbasics.metrics._derived import per_label, top_k
from jaxbasics.metrics._derived import with_option as with_option
from jaxbasics.metrics._regression import (
    gamma_deviance,
    mae,
    mse,
    pinball,
    poisson_deviance,
    r2,
    rmse,
    tweedie_deviance,
)
from jaxbasics.metrics._unsupervised import (
    inertia,
    log_likelihood,
    reconstruction_error,
    silhouette,
)

__all__ = [
    "Metric",
    "accuracy",
    "average_precision",
    "balanced_accuracy",
    "brier",
    "f1",
    "gamma_deviance",
    "inertia",
    "log_likelihood",
    "log_loss",
    "mae",
    "mse",
    "per_label",
    "pinball",
    "poisson_deviance",
    "precision",
    "r2",
    "recall",
    "reconstruction_error",
    "rmse",
    "roc_auc",
    "silhouette",
    "top_k",
    "tweedie_deviance",
]
