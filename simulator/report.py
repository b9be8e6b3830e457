"""One self-contained HTML page of tables and plots. It loads nothing from the network."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import matplotlib
from jinja2 import Environment
from matplotlib.figure import Figure

STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "font.size": 10,
    "svg.hashsalt": "dares",
    "text.parse_math": False,  # names come from users
}


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]  # the first cell names the row


class Plot(NamedTuple):
    description: str
    svg: bytes


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    table: Table | None = None
    plots: Sequence[Plot] = ()
    facts: Mapping[str, str] = field(default_factory=dict)


def figure_table(rows: Mapping[str, Mapping[str, float]], columns: Mapping[str, str]) -> Table:
    """`columns` maps each figure's key to its heading."""
    cells = [[name, *(f"{row[key]:.3f}" for key in columns)] for name, row in rows.items()]
    return Table(["Model", *columns.values()], cells)


def line_plot(x: str, y: str, lines: Mapping[str, Sequence[tuple[float, float]]]) -> Plot:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.4, 3), layout="constrained")
        axes = figure.subplots()
        for name, points in lines.items():
            axes.plot(*zip(*points, strict=True), label=name, marker=".", markersize=4)
        axes.set(xlabel=x, ylabel=y)
        if any(lines):
            axes.legend(frameon=False)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Plot(f"{y} against {x.lower()}", svg.getvalue())


def write(path: Path, title: str, lead: Sequence[str], sections: Sequence[Section]) -> None:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = environment.from_string(source).render(title=title, lead=lead, sections=sections)
    path.write_text(page, encoding="utf-8")
