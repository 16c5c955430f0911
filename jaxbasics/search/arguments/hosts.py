"""What hosts must agree on before each reads its own rows."""

from typing import Any

import numpy as np

from jaxbasics.core.estimator import Estimator
from jaxbasics.data import tables
from jaxbasics.data.checks import check_model
from jaxbasics.data.dataset import ClassWeight
from jaxbasics.data.labels import distinct_labels
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.step import Step
from jaxbasics.linear.model import Linear
from jaxbasics.runtime.placement import Placement, json_from_all_hosts


def check_row_sharding(
    model: Estimator, X: Any, y: Any, class_weight: ClassWeight, placement: Placement
) -> list[Any] | None:
    """Refuse what cannot be divided by rows. With several hosts, return all their labels."""
    check_model(model)
    *steps, last = steps_of(model)
    unfit = [step for step in steps if not isinstance(step, Step)]
    if unfit or not isinstance(last, Linear):
        raise ValueError(
            'shard="rows" is for the linear models, after imputers, scalers and polynomials, '
            f"not for {(unfit or [last])[0]!r}. Leave that out, or give every host all the rows."
        )
    if not placement.rows_elsewhere:
        return None
    if tables.is_frame(X) or isinstance(class_weight, str):
        raise ValueError(
            "Each host would encode a frame, or balance classes, by its own rows alone. "
            "Pass arrays with the same columns on every host, and class weights as a dict."
        )
    # Programs of different shapes would wait for each other for ever.
    shapes = json_from_all_hosts([np.shape(X)[1:], np.shape(y)[1:]])
    if any(shape != shapes[0] for shape in shapes):
        raise ValueError(
            f"A row of X and of y has these shapes on the hosts: {shapes}. "
            "Give every host the same columns, in the same order."
        )
    if model.task != "classification":
        return None
    hosts = json_from_all_hosts(distinct_labels(y)[0].tolist())
    return [label for labels in hosts for label in labels]
