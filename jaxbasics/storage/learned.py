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
    offset_kinds: tuple[str, ...] = ()  # "exposure" and "offset", if the fit was given them
    threshold: float = 0.5
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)  # any JSON; it is saved too

    def __getattr__(self, name: str) -> Any:
        """The last step's parameters and facts are attributes too."""
        if not name.startswith("_") and "params" in vars(self):
            _, params = fitted_steps(self.model, self.params)[-1]
            named_params = params._asdict() if hasattr(params, "_asdict") else {}
            learned = {**named_params, **self.facts}
            if name not in learned:
                raise AttributeError(f"{self!r} has no {name!r}. It learned {sorted(learned)}.")
            value = learned[name]
            # Indexing by () turns an array with no axes into a number, and leaves others whole.
            return value[()] if isinstance(value, np.ndarray) else value
        raise AttributeError(name)
