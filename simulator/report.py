"""One self-contained HTML page of tables and plots. It loads nothing from the network."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from jinja2 import Environment
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "font.size": 10,
    "legend.columnspacing": 1.0,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "dares",
    "text.parse_math": False,  # names come from users
}
# Okabe and Ito's colours, with markers that also tell lines apart in print.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
COLORS_BEYOND = ("#8c8c8c", "#882255", "#999933", "#332288")  # for dashed lines
MARKERS = "os^vDPX<>"
MAX_MARKERS = 10  # on one line
MAX_TICKS = 8


class ReportTable(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]  # the first cell names the row


class Plot(NamedTuple):
    description: str
    svg: bytes
    pdf: bytes = b""


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    table: ReportTable | None = None
    plots: Sequence[Plot] = ()
    facts: Mapping[str, str] = field(default_factory=dict)


def figure_table(
    rows: Mapping[str, Mapping[str, float]], columns: Mapping[str, str]
) -> ReportTable:
    """`columns` maps each figure's key to its heading."""
    cells = [[name, *(f"{row[key]:.3f}" for key in columns)] for name, row in rows.items()]
    return ReportTable(["Model", *columns.values()], cells)


def line_plot(
    x: str,
    y: str,
    lines: Mapping[str, Sequence[Sequence[float]]],
    *,
    log_x: bool = False,
    log_y: bool = False,
    shares: bool = False,
    pdf: bool = False,
) -> Plot:
    """A point is (x, y), or (x, y, spread) for a band around the line. `shares` are 0 to 1."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        across = 3 if max(map(len, lines), default=0) <= 12 else 2
        legend_rows = math.ceil(len(lines) / across) if any(lines) else 0
        figure = Figure(figsize=(4.4, 3 + 0.2 * legend_rows), layout="constrained")
        axes = figure.subplots()
        handles = [_draw(axes, at, points) for at, points in enumerate(lines.values())]
        axes.set(xlabel=x, ylabel=y)
        if shares:
            axes.set_ylim(0, 1)
        if log_x:
            axes.set_xscale("log")
        if log_y:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        xs = sorted({point[0] for points in lines.values() for point in points})
        if log_x and len(xs) <= MAX_TICKS:
            axes.set_xticks(xs)
        elif not log_x and all(float(value).is_integer() for value in xs):
            axes.locator_params(axis="x", integer=True)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda value, _: _tick(value))
            axis.set_minor_formatter(NullFormatter())
        if legend_rows:
            figure.legend(handles, list(lines), loc="outside upper center", ncols=across)
        svg, document = io.BytesIO(), io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
        if pdf:
            figure.savefig(document, format="pdf", metadata={"CreationDate": None})
    return Plot(f"{y} against {x.lower()}", svg.getvalue(), document.getvalue())


def _draw(axes: Axes, at: int, points: Sequence[Sequence[float]]) -> Line2D:
    xs, ys, *spread = np.array(points, float).T
    colors = COLORS + COLORS_BEYOND
    color, marker = colors[at % len(colors)], MARKERS[at % len(MARKERS)]
    if spread and spread[0].any():
        axes.fill_between(xs, ys - spread[0], ys + spread[0], color=color, alpha=0.15, linewidth=0)
        if len(xs) == 1:  # its band has no width
            axes.errorbar(xs, ys, spread[0], color=color, capsize=4)
    every, style = math.ceil(len(xs) / MAX_MARKERS), "-" if at < len(COLORS) else "--"
    return axes.plot(xs, ys, style, color=color, marker=marker, markersize=3.5, markevery=every)[0]


def _tick(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{round(value, 9) + 0:g}"


def write(path: Path, title: str, lead: Sequence[str], sections: Sequence[Section]) -> None:
    """The first line of `lead` says who wins."""
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = environment.from_string(source).render(title=title, lead=lead, sections=sections)
    path.write_text(page, encoding="utf-8")
