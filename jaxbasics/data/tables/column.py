"""What a schema knows of one column, and the names of the features that it becomes."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal, get_args

from jaxbasics.data.tables.calendar import PART_NAMES

Kind = Literal["number", "category", "date", "text"]


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    levels: tuple[str, ...] = ()  # the categories, the words, or the parts of a date
    blank: bool = False  # whether a last feature is 1 where the cell is missing
    idf: tuple[float, ...] = ()  # each word's inverse document frequency
    date_format: str | None = None  # settles 01/02/2024 in a later table

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "number":
            endings = [""]
        elif self.kind == "date":
            endings = [ending for part in self.levels for ending in PART_NAMES[part]]
        else:
            endings = [(":" if self.kind == "text" else "=") + level for level in self.levels]
        return [self.name + ending for ending in endings + [" is blank"] * self.blank]

    def to_json(self) -> dict[str, Any]:
        extras = {"blank": self.blank, "idf": list(self.idf), "date_format": self.date_format}
        given = {key: value for key, value in extras.items() if value}
        return {"name": self.name, "kind": self.kind, "levels": list(self.levels), **given}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Column:
        if data["kind"] not in get_args(Kind):
            raise KeyError(data["kind"])
        idf, date_format = tuple(data.get("idf", ())), data.get("date_format")
        levels, blank = tuple(data["levels"]), data.get("blank", False)
        return cls(data["name"], data["kind"], levels, blank, idf, date_format)
