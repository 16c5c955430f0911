"""Answers go to standard output, and all else to standard error. No text is read as markup."""

import contextlib
import json
import math
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxbasics.cli.cache import heal
from jaxbasics.report.summary import Summary

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def tell(message: str) -> None:
    print(_printable(message), file=sys.stderr)


@contextlib.contextmanager
def showing_warnings() -> Iterator[list[str]]:
    """Show each warning once as it comes, and keep them all for the report."""
    seen: list[str] = []

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if not heal(str(message)) and str(message) not in seen:
            seen.append(str(message))
            tell(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show
        yield seen


def show(summary: Summary, *, stderr: bool = False) -> None:
    console = Console(stderr=stderr, markup=False, highlight=False, soft_wrap=True)
    console.print(Text(_printable(summary.headline), "bold"))
    for header, *rows in summary.tables.values():
        table = Table(*header, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*(Text(_printable(cell)) for cell in row))
        for column in table.columns:
            column.overflow = "fold"  # on a narrow terminal, lose no digit
        console.print()
        console.print(table)
    console.print()
    width = max(map(len, summary.facts))
    for label, text in summary.facts.items():
        console.print(Text.assemble((f"{label:{width}}  ", "bold"), _printable(text)))


def show_json(answer: dict[str, Any]) -> None:
    print(json.dumps(_plain(answer), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _printable(text: str) -> str:
    """Escape what would steer the terminal, and what its encoding cannot show."""
    text = _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
