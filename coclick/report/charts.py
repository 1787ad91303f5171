"""The report's charts, each returned as an SVG data URI."""

import base64
import io
import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date
from functools import wraps
from typing import Any, Concatenate

import matplotlib as mpl
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter, DayLocator
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

BLUE, GREY = "#2563a8", "#8a919c"
STYLE: Any = {
    "svg.fonttype": "none",  # the browser's fonts cover every script that an id may be in
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
    "axes.prop_cycle": cycler(color=[BLUE, "#d9730d", "#2f8f5b", "#a3479c", "#b8332f", "#6b5b95"]),
}


def chart[**P](
    width: float = 4.6, height: float = 2.8
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, str]]:
    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
        @wraps(draw)
        def image(*arguments: P.args, **options: P.kwargs) -> str:
            with mpl.rc_context(STYLE), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")
                figure, svg = Figure((width, height), layout="constrained"), io.BytesIO()
                draw(figure.subplots(), *arguments, **options)
                figure.savefig(svg, format="svg", metadata={"Date": None})
            return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

        return image

    return decorate


@chart()
def over_days(axes: Axes, title: str, series: dict[str, dict[date, float | None]], shares: bool = False) -> None:
    days = sorted({day for values in series.values() for day in values})
    for name, values in series.items():
        style: dict[str, Any] = {"color": GREY, "linestyle": "--"} if name == "item CTR" else {}
        heights = [math.nan if value is None else value for value in values.values()]
        axes.plot(list(values), heights, marker="o", markersize=3, label=name, **style)  # type: ignore[arg-type]
    first, last = (mpl.dates.date2num(day) for day in (days[0], days[-1]))
    axes.set(title=title, xlim=(first - 0.5, last + 0.5))
    axes.xaxis.set(
        major_locator=DayLocator(interval=1 + int(last - first) // 6), major_formatter=DateFormatter("%d %b")
    )
    if shares:
        axes.set_ylim(0, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


@chart()
def degrees(axes: Axes, counts: dict[int, int]) -> None:
    axes.bar(list(counts), list(counts.values()))
    axes.set(title="Items by number of neighbours, on the last day")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


@chart()
def calibration(axes: Axes, curves: dict[str, Sequence[Sequence[float]]]) -> None:
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    for name, points in curves.items():
        axes.plot(*zip(*points, strict=True), marker="o", markersize=3, label=name)
    axes.set(title="Calibration, by holdout decile", xlabel="Predicted", ylabel="Observed click rate")
    axes.legend()


@chart()
def gain_by_history(axes: Axes, gains: dict[str, dict[str, float]]) -> None:
    margins = [gain["high"] - gain["value"] for gain in gains.values()]
    axes.bar(list(gains), [gain["value"] for gain in gains.values()], yerr=margins, capsize=3)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.set(title="AUC gained over item CTR", xlabel="Clicks in the history")


@chart(10.5, 7.5)
def neighborhood(axes: Axes, item: str, edges: list[dict[str, Any]], titles: dict[str, str]) -> None:
    """The item in the middle, its neighbours in a ring, and second-hop neighbours outside that."""
    ring = [edge["neighbor_id"] for edge in edges if edge["hop"] == 1]
    step = 2 * math.pi / len(ring)
    angles = {name: math.pi / 2 - index * step for index, name in enumerate(ring)}
    second_hop = defaultdict(list)
    for name, parent in {edge["neighbor_id"]: edge["item_id"] for edge in edges if edge["hop"] == 2}.items():
        if name not in angles:
            second_hop[parent].append(name)
    polar = {item: (0, 0.0)} | {name: (1, angle) for name, angle in angles.items()}
    for parent, names in second_hop.items():
        for index, name in enumerate(names):
            polar[name] = (2, angles[parent] + min(step, 1) * ((index + 0.5) / len(names) - 0.5))
    points = {name: (hop * math.cos(angle), hop * math.sin(angle)) for name, (hop, angle) in polar.items()}

    heaviest = max(edge["weight"] for edge in edges)
    for edge in edges:
        ends = zip(points[edge["item_id"]], points[edge["neighbor_id"]], strict=True)
        colour = BLUE if edge["hop"] == 1 else GREY
        axes.plot(*ends, color=colour, alpha=0.6, linewidth=0.4 + 4 * edge["weight"] / heaviest)
    for name, (x, y) in points.items():
        fill, ink = [(BLUE, "white"), ("#dbe7f6", "black"), ("#eef0f3", "black")][polar[name][0]]
        label = textwrap.fill("".join(filter(str.isprintable, titles[name])), 14, max_lines=2, placeholder="…")
        axes.text(
            x, y, label, color=ink, ha="center", va="center", bbox={"boxstyle": "round", "fc": fill, "ec": "none"}
        )
    axes.set(xlim=(-2.3, 2.3), ylim=(-2.2, 2.2))
    axes.set_axis_off()
