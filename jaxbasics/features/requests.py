"""Steps that ask a verb to use the columns of a frame that it would otherwise set aside.

The pure core takes only numbers. So a verb encodes these columns as it reads the frame, and then
takes the steps out of the pipeline.
"""

from typing import Any

from jaxbasics.core.estimator import Estimator, Info, Params
from jaxbasics.core.settings import static


class ColumnRequest(Estimator):
    task = "transform"
    columns: str | tuple[str, ...] = static((), kw_only=False)

    @property
    def _names(self) -> tuple[str, ...]:
        return (self.columns,) if isinstance(self.columns, str) else tuple(self.columns)

    def solve(
        self, x: Any, y: Any = None, *, weight: Any = None, key: Any = None
    ) -> tuple[Params, Info]:
        raise ValueError(
            f"{self!r} names columns of a frame, which only verbs such as jb.fit can read. "
            "Use one of those, or leave out this step."
        )


class TextFeatures(ColumnRequest):
    """Use columns of free text: each word becomes a feature, weighted by TF-IDF.

    Put it first in a `Pipeline`. Each fold learns its own vocabulary, and a `StandardScaler`
    leaves the words as they are. The frame's other columns are used as always.

    Args:
        columns: the name of a column, or several names.

    >>> import jaxbasics as jb, polars as pl
    >>> X = pl.DataFrame({"message": ["win a prize", "see you soon", "a prize for you"]})
    >>> model = jb.Pipeline(jb.TextFeatures("message"), jb.LogisticRegression(l2=1))
    >>> jb.fit(model, X, ["spam", "ham", "spam"]).schema.feature_names[:3]
    ['message:a', 'message:for', 'message:prize']
    """


class DateFeatures(ColumnRequest):
    """Use columns of dates: each gives a trend, and the seasons, weekdays and hours that it spans.

    Put it first in a `Pipeline`. The frame's other columns are used as always.

    Args:
        columns: the name of a column, or several names.

    >>> import jaxbasics as jb, polars as pl
    >>> X = pl.DataFrame({"day": ["2024-01-01", "2024-01-02", "2024-01-04"]})
    >>> model = jb.Pipeline(jb.DateFeatures("day"), jb.LinearRegression())
    >>> jb.fit(model, X, [1.0, 2.5, 4.0]).schema.feature_names
    ['day trend']
    """
