"""A linear model's confidence intervals and tests, as the terminal and the page both show them."""

from typing import Any, NamedTuple

from jaxbasics.data.tables.wording import Wording
from jaxbasics.report.summary import Rows, Summary, number
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.inference.coefficients import has_pairs
from jaxbasics.results.inference.summary import summarise
from jaxbasics.results.inference.uncertainty import usable_uncertainty

Record = dict[str, Any]


class Errors(NamedTuple):
    kind: str  # "classical", "robust" or "clustered"
    coefficients: list[Record]
    joint_tests: list[Record]
    notes: list[str]

    def shown(self) -> Summary:
        tables = {
            "Confidence intervals": self.coefficients,
            "Whether each column matters as a whole": self.joint_tests,
        }
        return Summary(
            headline="What each column does, with 95% confidence intervals",
            tables={title: _rows(records) for title, records in tables.items() if records},
            facts={"Errors": " ".join(self.notes)},
        )


def errors_of(fitted: Fitted, wording: Wording) -> Errors | None:
    """In the columns' own units, unless a step mixes them all. None for a fit that has none."""
    if has_pairs(fitted.model) or usable_uncertainty(fitted) is None:
        return None
    summary = summarise(fitted, wording=wording)
    table = summary.table() if summary._contrasts is None else summary.by_column()
    tests = summary.joint_tests()
    return Errors(summary.errors, table.to_dicts(), tests.to_dicts(), summary._notes)


def _rows(records: list[Record]) -> Rows:
    rows = [list(records[0])]
    for record in records:
        rows.append([_cell(value) for value in record.values()])
    return rows


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return number(value) if isinstance(value, float) else str(value)
