"""The small notations of the command line: ranges, lists and sizes."""

import re
from typing import Any

import numpy as np

MAX_VALUES = 100_000

_WORDS = {"true": True, "false": False, "none": None}
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_grid(entries: list[str] | None) -> dict[str, list[Any]]:
    """Each setting's values.

    >>> parse_grid(["l2=0.1:10:3", "k=1:3,9", "hidden=64x32", "loss=focal"])
    {'l2': [0.1, 1.0, 10.0], 'k': [1, 2, 3, 9], 'hidden': [(64, 32)], 'loss': ['focal']}
    """
    grid = {}
    for entry in entries or ():
        key, _, values = (part.strip() for part in entry.partition("="))
        if not key or not values:
            raise ValueError(f"--grid {entry} is not KEY=VALUES, as in --grid l2=1e-2:1e4:100.")
        if key in grid:
            raise ValueError(f"--grid sets {key} twice. List all its values once, with commas.")
        grid[key] = parse_values(values)
    return grid


def parse_values(text: str) -> list[Any]:
    """Values and ranges, between commas. A value that is repeated counts once."""
    values = []
    for part in map(str.strip, text.split(",")):
        values += _range(part) if ":" in part else [_value(part)]
    return list(dict.fromkeys(values))


def parse_size(text: str | None) -> int | None:
    """A number of bytes.

    >>> parse_size("1.5GB"), parse_size("2MiB")
    (1500000000, 2097152)
    """
    if text is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*(?:e\d\d?)?) ?([kmgt]?)(i?)b?", text.lower())
    if not match:
        raise ValueError(f"--max-memory is {text!r}. Give a size such as 500MB or 2GB.")
    amount, prefix, is_binary = match.groups()
    base = 1024 if is_binary else 1000
    return int(float(amount) * base ** _UNITS[prefix])


def _value(text: str) -> Any:
    if re.fullmatch(r"\d+(x\d+)+", text):
        return tuple(map(int, text.split("x")))
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def _range(text: str) -> list[Any]:
    match [_value(part) for part in text.split(":")]:
        case [int(low), int(high)] if 0 <= high - low < MAX_VALUES:
            return list(range(low, high + 1))
        case [int() | float() as low, int() | float() as high, int(count)] if (
            0 < low < high < np.inf and 2 <= count <= MAX_VALUES
        ):
            return [float(f"{value:.12g}") for value in np.geomspace(low, high, count)]
    raise ValueError(
        f"{text!r} is not a range. Write LOW:HIGH for every whole number between them, or "
        f"LOW:HIGH:COUNT for 2 to {MAX_VALUES:,} log-spaced values, with LOW above zero."
    )
