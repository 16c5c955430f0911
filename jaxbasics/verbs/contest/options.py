"""The options of a comparison: all of its arguments but the models, the metrics and the data."""

import dataclasses
import urllib.parse
from pathlib import Path
from typing import Any

from jaxbasics.data.dataset import ClassWeight
from jaxbasics.data.sampling import ErrorKind
from jaxbasics.data.tables.wording import Wording
from jaxbasics.results.sweeps.scores import DECISION_METRICS
from jaxbasics.search.arguments.folds import LEAVE_ONE_OUT


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """These mean what they do in `jb.compare`."""

    folds: Any = None
    select: str = "best"
    class_weight: ClassWeight = None
    positive: Any = None
    threshold: float | str | None = None
    errors: ErrorKind = None
    text: tuple[str, ...] = ()
    nested: bool = False
    seed: int = 0
    dtype: Any = None
    max_memory: int | None = None
    progress: bool | None = None
    checkpoints: Path | None = None  # a folder
    wording: Wording = Wording()  # whether messages name Python's arguments or the command's flags

    def __post_init__(self) -> None:
        """Refuse now what would otherwise fail only after the sweeps."""
        if self.select not in ("best", "one_se"):
            raise ValueError(f'select is {self.select!r}. Choose "best" or "one_se".')
        threshold = self.threshold
        if isinstance(threshold, str):
            if threshold not in DECISION_METRICS:
                raise ValueError(
                    f"The threshold is {threshold!r}. Give a probability, or a metric to tune it "
                    f"by: {', '.join(DECISION_METRICS)}."
                )
        elif threshold is not None and not 0 < threshold < 1:
            raise ValueError(f"The threshold is {threshold:g}. Give a probability between 0 and 1.")

    @property
    def leaves_one_out(self) -> bool:
        return isinstance(self.folds, str) and self.folds == LEAVE_ONE_OUT

    def checkpoint(self, name: str) -> Path | None:
        """A model's checkpoint file. Its name may be any text, so slashes and such are escaped."""
        if self.checkpoints is None:
            return None
        return self.checkpoints / f"{urllib.parse.quote(name, safe='+')}.checkpoint"
