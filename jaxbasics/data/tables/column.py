"""What a schema knows of one column, and the names of the features that it becomes."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal, get_args

from jaxbasics.data.tables.calendar import PART_NAMES

Kind = Literal["number", "category", "date", "text"]
# Saved as a kind of its own, so that a release that would read it as words refuses it instead.
_PAIRS_KIND = "text in pairs"


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    levels: tuple[str, ...] = ()  # the categories, the words, or the parts of a date
    blank: bool = False  # whether a last feature is 1 where the cell is missing
    idf: tuple[float, ...] = ()  # each word's inverse document frequency
    date_format: str | None = None  # settles 01/02/2024 in a later table
    pairs: bool = False  # whether scripts without spaces are cut into pairs of characters
    # The first level of a categorical type. Like `extent`, it changes no feature.
    reference: str | None = dataclasses.field(default=None, compare=False)
    # The least and greatest training value; of a date, its trend.
    extent: tuple[float, float] | None = dataclasses.field(default=None, compare=False)

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "number":
            endings = [""]
        elif self.kind == "date":
            endings = [ending for part in self.levels for ending in PART_NAMES[part]]
        else:
            endings = [(":" if self.kind == "text" else "=") + level for level in self.levels]
        if self.blank:
            endings.append(" is blank")
        return [self.name + ending for ending in endings]

    def to_json(self) -> dict[str, Any]:
        extras = {
            "blank": self.blank,
            "idf": list(self.idf),
            "date_format": self.date_format,
            "reference": self.reference,
            "extent": self.extent and list(self.extent),
        }
        given = {key: value for key, value in extras.items() if value}
        kind = _PAIRS_KIND if self.pairs else self.kind
        return {"name": self.name, "kind": kind, "levels": list(self.levels), **given}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Column:
        pairs = data["kind"] == _PAIRS_KIND
        if not pairs and data["kind"] not in get_args(Kind):
            raise KeyError(data["kind"])
        return cls(
            name=data["name"],
            kind="text" if pairs else data["kind"],
            levels=tuple(data["levels"]),
            blank=data.get("blank", False),
            idf=tuple(data.get("idf", ())),
            date_format=data.get("date_format"),
            pairs=pairs,
            reference=data.get("reference"),
            extent=tuple(data["extent"]) if "extent" in data else None,
        )
