"""The exposures and offsets of new rows, for a model that was fitted with them."""

from typing import Any

import numpy as np

from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.dataset import shared_index
from jaxbasics.data.offsets import Given, Offset, given_offsets, read_offset
from jaxbasics.storage.learned import Learned

NEUTRAL = {"exposure": 1, "offset": 0}  # the values that change no prediction


def offset_for(
    fitted: Learned, X: Any, rows: int, exposure: Any, offset: Any, *, zero: bool = True
) -> Offset | None:
    """What to add to the logits of X's rows: from the arguments, or else from a frame's columns."""
    given = given_offsets(exposure, offset)
    for kind in given.keys() - set(fitted.offset_kinds):
        raise ValueError(
            f"This model was fitted without an {kind}, so its predictions take none. "
            f"Leave out {kind}=, or give it to the fit too."
        )
    if not fitted.offset_kinds:
        return None
    shared_index(None, X=X, **given)
    is_frame = tables.is_frame(X)
    given |= _from_the_fit(fitted, [k for k in fitted.offset_kinds if k not in given], is_frame)

    has_name = any(isinstance(values, str) for values in given.values())
    table = tables.from_frame(X) if is_frame and has_name else None
    shape = (rows, *np.shape(fitted.intercept))
    return read_offset(fitted.model, given, shape, table, fitted.schema, zero=zero)


def quantity(target: str, fitted: Learned) -> str:
    """What the model's output is, for one unit of any exposure."""
    if "exposure" not in fitted.offset_kinds:
        return target
    return f"{target} per {_columns(fitted).get('exposure', 'unit of exposure')}"


def _from_the_fit(fitted: Learned, kinds: list[str], is_frame: bool) -> Given:
    """The columns that the fit read, for the kinds that the caller has not given."""
    columns, found = _columns(fitted), Given()
    for kind in kinds:
        if kind in columns and is_frame:
            found[kind] = columns[kind]
        elif kind in columns and kind == "exposure":  # programs rely on this, so it is no error
            warn(
                f"An array lacks the exposure, {columns[kind]!r}, so these predictions are rates, "
                "for one unit of it. Pass exposure= with each row's own, or exposure=1 for rates."
            )
            found[kind] = NEUTRAL[kind]
        else:
            raise ValueError(
                f"This model was fitted with an {kind}, so it needs one to predict. Pass {kind}= "
                f"with each row's own, or {kind}={NEUTRAL[kind]} to predict without it."
            )
    return found


def _columns(fitted: Learned) -> dict[str, str]:
    return {} if fitted.schema is None else fitted.schema.offset_columns
