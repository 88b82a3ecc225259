"""Drawing a chart. Its legend is written in the page, so a user's text never reaches matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import TYPE_CHECKING, Any, Literal

from fedpriv.report.blocks import Chart, LegendEntry, data_uri

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis as Ruler

COLORS = ("#0b6fb0", "#d55e00", "#00906a", "#b8559a", "#c99400", "#4aa8d8", "#6b4c9a", "#444444")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}  # coprime with the colors: 40 series look distinct
_MOST_MARKERS = 12  # on one line
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fedpriv",  # or ids are random
    "font.size": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "xtick.color": "#555555",
    "ytick.color": "#555555",
}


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


def chart(
    title: str,
    caption: str,
    x: Axis,
    y: Axis,
    series: Sequence[Series],
    *,
    level: tuple[str, float] | None = None,
    guides: Sequence[Guide] = (),
    beside: Sequence[Series] = (),
) -> Chart:
    """`level` is a named height to compare with. The axes also cover the series `beside`, which other panels show."""
    # Imported here, because it takes longer than all the rest of a report.
    import matplotlib
    from matplotlib.figure import Figure

    defaults: dict[Any, Any] = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _STYLE):
        figure, file = Figure((5.2, 3.4)), BytesIO()
        axes = figure.add_axes((0.145, 0.15, 0.825, 0.82), xlabel=x.label, ylabel=y.label)
        legend = [_draw(axes, each, index) for index, each in enumerate(series)]
        for each in beside:
            for heights in each.spread or [each.y]:
                axes.update_datalim(list(zip(each.x, heights, strict=True)))
        if level is not None:
            axes.axhline(level[1], color="#777777", linestyle="--", linewidth=1)
            legend.append(LegendEntry(level[0], "#777777", "╌"))
        for guide in guides:
            color, dashes, glyph = ("#c0392b", ":", "┈") if guide.is_limit else ("#777777", "--", "╌")
            axes.plot(guide.x, guide.y, color=color, linestyle=dashes, linewidth=2 if guide.is_limit else 1)
            legend.append(LegendEntry(guide.label, color, glyph))
        for name, axis in (("x", x), ("y", y)):
            if axis.scale.startswith("log"):
                axes.set(**{f"{name}scale": "log"})
            if axis.limits is not None:
                axes.set(**{f"{name}lim": axis.limits})
        _mark(axes.xaxis, x)
        _mark(axes.yaxis, y)
        figure.savefig(file, format="svg", metadata={"Date": None})
    return Chart(title, data_uri("image/svg+xml", file.getvalue()), legend, caption)


def _draw(axes: "Axes", series: Series, index: int) -> LegendEntry:
    color, marker = COLORS[index % len(COLORS)], list(_MARKERS)[index % len(_MARKERS)]
    marked = range(len(series.x))[:: -(1 + len(series.x) // _MOST_MARKERS if series.joined else 1)]
    if series.spread is not None:
        low, high = ([ends[at] for at in marked] for ends in series.spread)
        axes.vlines([series.x[at] for at in marked], low, high, color=color, linewidth=1, alpha=0.6)
    look: dict[str, Any] = {"linestyle": "-", "markersize": 5} if series.joined else {"linestyle": "", "markersize": 8}
    axes.plot(series.x, series.y, color=color, marker=marker, markevery=list(marked), alpha=0.85, **look)
    return LegendEntry(series.label, color, _MARKERS[marker])


def _mark(ruler: "Ruler", axis: Axis) -> None:
    from matplotlib import ticker

    if axis.scale.startswith("log"):
        low, high = ruler.get_view_interval()
        steps = (1,) if high > 300 * low else (1, 2, 5)
        ruler.set_major_locator(ticker.LogLocator(subs=steps) if high > 5 * low else ticker.MaxNLocator(5))
        ruler.set_minor_locator(ticker.NullLocator())
    else:
        ruler.set_major_locator(
            ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=axis.scale == "whole", min_n_ticks=1)
        )
    ruler.set_major_formatter(lambda value, _: f"{100 * value + 0:.4g}%" if "share" in axis.scale else f"{value:,g}")
