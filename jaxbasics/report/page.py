"""One HTML file, with its styles and pictures inside it and no script."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from jaxbasics import plots
from jaxbasics.report.summary import Rows, Summary
from jaxbasics.storage.atomic import write_atomically


class Picture(NamedTuple):
    title: str
    caption: str
    figure: Figure


class Listing(NamedTuple):
    title: str
    caption: str
    rows: Rows


class Bar(NamedTuple):
    name: str
    share: float  # of the longest
    text: str


class Deciles(NamedTuple):
    picture: Picture
    rows: Rows


class Explanation(NamedTuple):
    answer: str
    deciles: Deciles | None
    caption: str  # of the bars
    bars: list[Bar]
    effects: list[Picture]
    words: list[Listing]
    effects_caption: str = ""


def write_page(
    path: Path,
    source: str,
    summary: Summary,
    warnings: Iterable[str],
    pictures: Iterable[Picture],
    listings: Iterable[Listing] = (),
    explanation: Explanation | None = None,
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["image"] = _image
    environment.filters["breakable"] = _breakable
    page = environment.get_template("page.html").render(
        source=Path(source).name,
        summary=summary,
        warnings=warnings,
        pictures=pictures,
        listings=listings,
        explanation=explanation,
    )
    write_atomically(path, page.encode("utf-8", "replace"))


def _breakable(escaped: str) -> str:
    """On a phone, a name such as logistic+pairs must be able to wrap."""
    return re.sub(r"(?<=[a-z]{2})\+", "<wbr>+", escaped)


def _image(figure: Figure) -> str:
    """As an image, an SVG can run no script, and its ids cannot clash with another's."""
    return "data:image/svg+xml;base64," + base64.b64encode(plots.svg(figure).encode()).decode()
