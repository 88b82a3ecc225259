"""Drawing a plot. Its title, legend and caption are set by the templates, where they can wrap."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from typing import TYPE_CHECKING, Any, Literal, cast

from fedpriv.report.blocks import Chart, LegendEntry
from fedpriv.report.words import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis as Ruler
    from matplotlib.figure import Figure

COLORS = ("#0b6fb0", "#d55e00", "#00906a", "#b8559a", "#c99400", "#4aa8d8", "#6b4c9a", "#444444")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}  # coprime with the colors: 40 series look distinct
_LEVELS = (("#666666", "--", "╌"), ("#999999", ":", "┈"))
_MOST_MARKERS = 12  # on one line
_LONGEST_NAME = 56  # of a row, in characters
_WIDTH, _BELOW = 5.2, 0.52  # inches: of a plot, and of the room under its axes
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fedpriv",  # or ids are random
    "text.parse_math": False,  # a user's $ is a dollar sign
    "font.size": 10.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "xtick.color": "#555555",
    "ytick.color": "#555555",
}

Levels = Mapping[str, float]  # named values to compare with; two at most


@dataclass(frozen=True)
class Axis:
    label: str
    scale: Literal["linear", "whole", "share", "log", "log share"] = "linear"
    limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    spread: tuple[Sequence[float], Sequence[float]] | None = None  # the low and the high ends
    joined: bool = True


@dataclass(frozen=True)
class Guide:
    """A line to compare with."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    is_limit: bool = False


@dataclass(frozen=True)
class Dots:
    """A value for each row, or NaN."""

    label: str
    values: Sequence[float]
    spread: tuple[Sequence[float], Sequence[float]] | None = None


def chart(
    title: str,
    caption: str,
    x: Axis,
    y: Axis,
    series: Sequence[Series],
    *,
    levels: Levels | None = None,
    guides: Sequence[Guide] = (),
    beside: Sequence[Series] = (),
) -> Chart:
    """The axes also cover the series `beside`, which other panels show."""
    with _axes(height=3.4, left=0.16) as axes:
        legend = [_draw(axes, each, index) for index, each in enumerate(series)]
        for each in beside:
            for heights in each.spread or [each.y]:
                axes.update_datalim(list(zip(each.x, heights, strict=True)))
        legend += _levels(axes.axhline, levels or {})
        for guide in guides:
            color, dashes, glyph = ("#c0392b", ":", "┈") if guide.is_limit else _LEVELS[0]
            axes.plot(guide.x, guide.y, color=color, linestyle=dashes, linewidth=2 if guide.is_limit else 1)
            legend.append(LegendEntry(guide.label, color, glyph))
        _rule(axes, "x", x)
        _rule(axes, "y", y)
        return _finished(axes, title, caption, legend)


def row_chart(
    title: str, caption: str, x: Axis, rows: Sequence[str], dots: Sequence[Dots], levels: Levels | None = None
) -> Chart:
    """Each row has its name, and below it a line for each of `dots`."""
    lines = len(dots) + 2.2  # of a row, its name and a gap included
    with _axes(height=_BELOW + 0.1 + 0.115 * lines * len(rows), left=0.04) as axes:
        legend = []
        for index, each in enumerate(dots):
            (color, marker), heights = _look(index), [row * lines + 2.1 + index for row in range(len(rows))]
            if each.spread is not None:
                axes.hlines(heights, *each.spread, color=color, linewidth=1.2, alpha=0.7)
            axes.plot(each.values, heights, color=color, marker=marker, linestyle="", clip_on=False)
            legend.append(LegendEntry(each.label, color, _MARKERS[marker]))
        for row, name in enumerate(map(printable, rows)):
            short = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
            backing = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
            axes.text(0, row * lines + 1.25, short, size=10, bbox=backing, transform=axes.get_yaxis_transform())
            axes.axhline(row * lines, color="#dddddd", linewidth=0.6)
        legend += _levels(axes.axvline, levels or {})
        axes.set(ylim=(lines * len(rows), 0), yticks=[])
        axes.spines["left"].set_visible(False)
        _rule(axes, "x", x)
        return _finished(axes, title, caption, legend)


@contextmanager
def _axes(height: float, left: float) -> Iterator["Axes"]:
    """Whatever the caller's own settings for matplotlib are."""
    # Imported here, because it takes longer than all the rest of a report.
    import matplotlib
    from matplotlib.figure import Figure

    defaults: dict[Any, Any] = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing|Matplotlib currently does not support")  # browsers do
        box = (left, _BELOW / height, 0.96 - left, 1 - (_BELOW + 0.1) / height)
        yield Figure((_WIDTH, height)).add_axes(box)


def _finished(axes: "Axes", title: str, caption: str, legend: Sequence[LegendEntry]) -> Chart:
    figure, file = cast("Figure", axes.figure), StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    width, height = (math.ceil(96 * inches) for inches in figure.get_size_inches())
    svg = file.getvalue()
    return Chart(title, caption, legend, svg[svg.index("<svg") :], (width, height))


def _look(index: int) -> tuple[str, str]:
    return COLORS[index % len(COLORS)], list(_MARKERS)[index % len(_MARKERS)]


def _draw(axes: "Axes", series: Series, index: int) -> LegendEntry:
    color, marker = _look(index)
    marked = range(len(series.x))[:: -(1 + len(series.x) // _MOST_MARKERS if series.joined else 1)]
    if series.spread is not None:
        low, high = ([ends[at] for at in marked] for ends in series.spread)
        axes.vlines([series.x[at] for at in marked], low, high, color=color, linewidth=1, alpha=0.6)
    look: dict[str, Any] = {"linestyle": "-", "markersize": 5} if series.joined else {"linestyle": "", "markersize": 8}
    axes.plot(series.x, series.y, color=color, marker=marker, markevery=list(marked), alpha=0.85, **look)
    return LegendEntry(series.label, color, _MARKERS[marker])


def _levels(line: Any, levels: Levels) -> Iterator[LegendEntry]:
    for (label, value), (color, dashes, glyph) in zip(levels.items(), _LEVELS[: len(levels)], strict=True):
        line(value, color=color, linestyle=dashes, linewidth=1.2)
        yield LegendEntry(label, color, glyph)


def _rule(axes: "Axes", side: Literal["x", "y"], axis: Axis) -> None:
    from matplotlib import ticker

    is_log = axis.scale.startswith("log")
    settings = {"label": axis.label, "scale": "log" if is_log else None, "lim": axis.limits}
    axes.set(**{side + name: value for name, value in settings.items() if value})
    ruler: Ruler = getattr(axes, f"{side}axis")
    if is_log:
        low, high = ruler.get_view_interval()
        steps = (1,) if high > 300 * low else (1, 2, 5)
        ruler.set_major_locator(ticker.LogLocator(subs=steps) if high > 5 * low else ticker.MaxNLocator(5))
        ruler.set_minor_locator(ticker.NullLocator())
    else:
        ruler.set_major_locator(
            ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=axis.scale == "whole", min_n_ticks=1)
        )
    ruler.set_major_formatter(lambda value, _: f"{100 * value + 0:.4g}%" if "share" in axis.scale else f"{value:,g}")
