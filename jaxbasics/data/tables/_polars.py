"""Polars, imported at its first use, so that people who only pass arrays never wait for it."""

import importlib
from typing import TYPE_CHECKING, Any


class _OnFirstUse:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("polars"), name)


if TYPE_CHECKING:
    import polars as pl
else:
    pl = _OnFirstUse()

__all__ = ["pl"]
