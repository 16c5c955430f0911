"""What every plot shares: its figure, its colours, and the care of users' text."""

import contextlib
import functools
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.text import Text

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#000000", "#882255", "#999933", "#7f5fd0"),
)
BLUE, ORANGE = COLOURS[:2]
GREY = "#777777"
DENSE = 1000  # beyond this many marks an SVG gets them as one picture, which bounds its size
PANELS_IN_ROW = 3
POINTS_PER_INCH = 72
_FIRST_CJK_CHARACTER = 0x2E80  # Chinese, Japanese and Korean begin here in Unicode
_CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Hiragino Sans GB"),
    *("Microsoft YaHei", "WenQuanYi Zen Hei", "Arial Unicode MS"),
)


class Figure(matplotlib.figure.Figure):
    """A notebook shows an ordinary figure only after pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def svg(figure: matplotlib.figure.Figure) -> str:
    """The figure as the text of an `<svg>` element. The same plot always gives the same text.

    Labels stay text, so the browser draws them, in any script, with its own fonts.

    >>> svg(axes(None).figure)[:4]
    '<svg'
    """
    buffer = io.StringIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxbasics", "svg.image_inline": True}
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with matplotlib.rc_context(style), warnings.catch_warnings(), _steady_layout(figure):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        with _frames(figure) as frames:
            figure.savefig(buffer, format="svg", dpi=144, metadata=unsigned)
    left, top, width, height = frames[-1]
    size = f'width="{width:.0f}pt" height="{height:.0f}pt"'
    view = f'viewBox="{left:.0f} {top:.0f} {width:.0f} {height:.0f}"'
    text = buffer.getvalue()
    return re.sub(
        'width=.*? viewBox="[^"]*"', f"{size} {view}", text[text.index("<svg") :], count=1
    )


@contextlib.contextmanager
def _steady_layout(figure: matplotlib.figure.Figure) -> Iterator[None]:
    """Leave the figure's layout as it was found, and skip the layout if it has only one axes.

    A layout costs several drawings, and the SVG's frame can fit round one axes without it.
    """
    engine = figure.get_layout_engine()
    places = [(ax, ax.get_position(original=True), ax.get_in_layout()) for ax in figure.axes]
    if len(figure.axes) == 1:
        figure.set_layout_engine(None)
    try:
        yield
    finally:
        figure.set_layout_engine(engine)
        for ax, position, in_layout in places:  # each drawing starts its layout from the last one's
            ax.set_position(position)
            ax.set_in_layout(in_layout)


@contextlib.contextmanager
def _frames(figure: matplotlib.figure.Figure) -> Iterator[list[tuple[float, ...]]]:
    """All that each drawing covers, in points from the top left, with room for wider fonts."""
    frames: list[tuple[float, ...]] = []

    def measure(event: Any) -> None:
        box = figure.get_tightbbox(event.renderer).padded(0.1)  # which has measured every label
        inches = (box.x0, figure.get_figheight() - box.y1, box.width, box.height)
        frames.append(tuple(POINTS_PER_INCH * each for each in inches))

    connection = figure.canvas.mpl_connect("draw_event", measure)
    try:
        yield frames
    finally:
        figure.canvas.mpl_disconnect(connection)


def axes(ax: Axes | None, size: tuple[float, float] = (6, 3.8)) -> Axes:
    """The user's axes, or else those of a new figure of this size in inches."""
    if ax is None:
        ax = Figure(figsize=size, layout="constrained").add_subplot()
        ax.locator_params(nbins=5)  # ticks are most of a plot's cost
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(shares_scale: Sequence[bool], width: float = 3.3) -> list[Axes]:
    """Axes, three to a row. Those that are marked have one vertical scale."""
    rows = math.ceil(len(shares_scale) / PANELS_IN_ROW)
    columns = min(len(shares_scale), PANELS_IN_ROW)
    scale = None  # the latest axes that has the shared scale
    figure = Figure(figsize=(width * columns, 3.2 * rows), layout="constrained")
    for index, shares in enumerate(shares_scale):
        ax = figure.add_subplot(rows, columns, index + 1, sharey=scale if shares else None)
        scale = ax if shares else scale
        ax.spines[["top", "right"]].set_visible(False)
    return figure.axes


def finish(ax: Axes, x_label: Any = "", y_label: Any = "") -> matplotlib.figure.Figure:
    """Name the axes."""
    ax.set(xlabel=literal(x_label, 60), ylabel=literal(y_label, 50))
    return with_fonts(ax.figure.figure)


def with_fonts(figure: Any) -> matplotlib.figure.Figure:
    """Give text in other scripts a font that has its characters."""
    for text in figure.findobj(Text):
        if any(ord(character) >= _FIRST_CJK_CHARACTER for character in text.get_text()):
            text.set_fontfamily(["sans-serif", *_installed_cjk_fonts()])
    return figure


def literal(value: Any, longest: int = 28) -> str:
    """Text that shows as written: on one line, not too long, and never read as mathematics."""
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    text = re.sub(r"[\x00-\x1f\x7f]", " ", text)
    half = longest // 2
    text = text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"
    return text.replace("$", r"\$")


def legend(
    ax: Axes, entries: Sequence[tuple[Any, Any]], *, outside: bool = False, title: str = ""
) -> Legend:
    """A key of (artist, label) pairs."""
    place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {"loc": "best"}
    # The labels go in afterwards, since matplotlib may drop one that begins with an underscore.
    key = ax.legend([a for a, _ in entries], [" "] * len(entries), fontsize="small", **place)
    key.set_frame_on(not outside)
    key.set_title(literal(title, 18), font_manager.FontProperties(size="small"))
    for text, (_, label) in zip(key.get_texts(), entries, strict=True):
        text.set_text(literal(label))
    return key


def name_ticks(axis: Any, labels: Sequence[Any], most: int = 20, room: int = 36) -> None:
    """Label the positions 0, 1, 2, ..., or evenly spaced ones. Beyond `room` letters they slant."""
    places = range(0, len(labels), math.ceil(len(labels) / most))
    texts = [literal(labels[place], 20) for place in places]
    crowded = axis.axis_name == "x" and len(texts) * max(map(len, texts)) > room
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(places, texts, **slant)


def scatter_groups(ax: Axes, points: np.ndarray, codes: np.ndarray, labels: Sequence[Any]) -> None:
    """Each group's points in its own colour, with a key if the colours do not repeat."""
    entries = [
        (dots(ax, points[codes == code], colour(code), len(points)), label)
        for code, label in enumerate(labels)
    ]
    if len(entries) <= len(COLOURS):
        key = legend(ax, entries, outside=True)
        for handle in key.get_lines():
            handle.set(markersize=5, alpha=1)


def dots(ax: Axes, points: np.ndarray, shade: str, total: int) -> Any:
    dense = total > DENSE
    size, alpha = (2, 0.4) if dense else (4.5, 0.75)
    return ax.plot(*points.T, "o", color=shade, ms=size, mew=0, alpha=alpha, rasterized=dense)[0]


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def same_length(**arrays: Any) -> None:
    lengths = {name: len(array) for name, array in arrays.items() if array is not None}
    if len(set(lengths.values())) > 1 or not all(lengths.values()):
        raise ValueError(f"The lengths are {lengths}. Give one or more of each, and equally many.")


def plane(x: Any, names: Sequence[str] | None) -> tuple[np.ndarray, Sequence[str]]:
    """Two columns of numbers, and their names."""
    points = np.asarray(x, float)
    if points.shape[1:] != (2,):
        raise ValueError(
            f"x has shape {points.shape}, but this plot takes (rows, 2). "
            "Choose two columns, or reduce them with PCA(2)."
        )
    return points, list(getattr(x, "columns", ["x0", "x1"])) if names is None else names


@functools.cache
def _installed_cjk_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in _CJK_FONTS if name in installed][:1]
