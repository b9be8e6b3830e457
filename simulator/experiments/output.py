"""An experiment's folder: JSON, one HTML report, tables as CSV and LaTeX, plots as SVG and PDF."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from dares.shared.io.printing import printable
from dares.simulator import report
from dares.simulator.experiments.cells import Json, slug
from dares.simulator.experiments.findings import Findings, Part, Sheet, figures_of, spread
from dares.simulator.experiments.significance import verdict
from dares.simulator.experiments.study import Study
from dares.simulator.runs import REPORT, provenance

RESULTS = "results.json"
FORMULA_STARTS = ("=", "+", "-", "@")
LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after the end of a row, it would start an optional argument
        "*": "{*}",
        "±": r"$\pm$",
    }
)


def write(findings: Findings, study: Study) -> Json:
    """Gives what went into the JSON file."""
    folder, figures = study.sweep.folder, figures_of(findings.runs)
    summary: Json = provenance(study.sweep.data) | {
        "experiment": findings.title,
        "seeds": list(study.seeds),
        "results": {g: {k: float(np.mean(v)) for k, v in f.items()} for g, f in figures.items()},
        "spread": {g: {k: spread(v) for k, v in f.items()} for g, f in figures.items()},
        **findings.extra,
        "failed": study.sweep.failures,
        "runs": {
            group: [{key: r[key] for key in r if key != "by_user"} for r in results]
            for group, results in findings.runs.items()
        },
    }
    (folder / RESULTS).write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")

    sections = []
    if study.sweep.failures:
        note = "These are missing below. The same command tries them again."
        sections.append(report.Section("Failed cells", note, facts=study.sweep.failures))
    for title, note, sheet, charts in parts_of(findings, study):
        table, plots = None, []
        if sheet:
            table = report.ReportTable(sheet.headings, sheet.cells())
            _write_sheet(folder / "tables" / slug(title), sheet)
        for x, y, lines, log_x, log_y in charts:
            if drawn := {name: points for name, points in lines.items() if points}:
                plots.append(report.line_plot(x, y, drawn, log_x=log_x, log_y=log_y, pdf=True))
                _write_plot(folder / "plots" / slug(f"{y} by {x}"), plots[-1])
        sections.append(report.Section(title, note, table, plots))
    facts = summary["versions"] | {"data SHA-256": summary["data"]["sha256"]}
    sections.append(report.Section("Versions", f"{RESULTS} has each cell's settings.", facts=facts))
    report.write(folder / REPORT, findings.title, describe(findings, study), sections)
    return summary


def describe(findings: Findings, study: Study) -> list[str]:
    data, seeds = study.sweep.data, study.seeds
    several = f"Mean ± standard deviation over {len(seeds)} seeds"
    short = "; ".join(f"{group} has {n}" for group, n in _short_of_seeds(findings, study).items())
    several += f", but cells failed: {short}." if short else "."
    return [
        verdict(findings.runs, findings.criterion, synthetic=data.synthetic),
        f"{data.name}{' (synthetic data)' * data.synthetic}: {len(data.users):,} users, "
        f"{len(data.items):,} items. {several if len(seeds) > 1 else 'One seed.'}",
        *findings.lead,
    ]


def parts_of(findings: Findings, study: Study) -> list[Part]:
    """As they are shown: a row that lacks seeds says so in its name."""
    short, parts = _short_of_seeds(findings, study), []
    names = {group: f"{group} ({n} of {len(study.seeds)} seeds)" for group, n in short.items()}
    for part in findings.parts:
        if sheet := part.sheet:
            sheet = replace(
                sheet, rows={names.get(name, name): r for name, r in sheet.rows.items()}
            )
        parts.append(part._replace(sheet=sheet))
    return parts


def _short_of_seeds(findings: Findings, study: Study) -> dict[str, int]:
    return {group: len(own) for group, own in findings.runs.items() if len(own) < len(study.seeds)}


def _write_plot(stem: Path, plot: report.Plot) -> None:
    stem.parent.mkdir(exist_ok=True)
    stem.with_suffix(".svg").write_bytes(plot.svg)
    stem.with_suffix(".pdf").write_bytes(plot.pdf)


def _write_sheet(stem: Path, sheet: Sheet) -> None:
    stem.parent.mkdir(exist_ok=True)
    keys = [column.key for column in sheet.columns]
    with stem.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([sheet.corner.lower(), *(key + end for key in keys for end in ("", "_sd"))])
        for name, row in sheet.rows.items():
            numbers: list[float | str] = []
            for values in (row.get(key, ()) for key in keys):
                if values and isinstance(values[0], str):
                    numbers.append(_inert(values[0]))
                else:
                    numbers.append(float(np.mean(values)) if values else "")
                numbers.append(spread(values) if len(values) > 1 else "")
            writer.writerow([_inert(name), *numbers])

    headings, *rows = (
        " & ".join(printable(cell).translate(LATEX) for cell in row) + r" \\"
        for row in (sheet.headings, *sheet.cells())
    )
    opening = rf"\begin{{tabular}}{{l{'r' * len(keys)}}}"
    lines = [opening, r"\toprule", headings, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    stem.with_suffix(".tex").write_text(
        "\n".join([r"% \usepackage{booktabs}", *lines, ""]), "utf-8"
    )


def _inert(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
