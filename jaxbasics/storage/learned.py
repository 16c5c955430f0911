"""All that a fit learned, which is also all that a model file holds."""

import dataclasses
from typing import Any

import numpy as np

from jaxbasics.core.estimator import Estimator, Info, Params
from jaxbasics.data import tables
from jaxbasics.features.pipeline import fitted_steps


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Learned:
    model: Estimator
    params: Params
    info: Info
    facts: dict[str, np.ndarray]
    input_shape: tuple[int, ...]
    dtype: np.dtype
    classes: np.ndarray | None = None
    schema: tables.Schema | None = None
    threshold: float = 0.5
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)  # any JSON; it is saved too

    def __getattr__(self, name: str) -> Any:
        """The last step's parameters and facts are attributes too."""
        if not name.startswith("_") and "params" in vars(self):
            last = fitted_steps(self.model, self.params)[-1][1]
            learned = {**getattr(last, "_asdict", dict)(), **self.facts}
            if name in learned:
                return learned[name][()] if isinstance(learned[name], np.ndarray) else learned[name]
            raise AttributeError(f"{self!r} has no {name!r}. It learned {sorted(learned)}.")
        raise AttributeError(name)
